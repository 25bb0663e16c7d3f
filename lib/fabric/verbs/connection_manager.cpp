#include "fabric/verbs/cm_events.hpp"
#include "fabric/verbs/credentials.hpp"
#include "fabric/verbs/device_endpoint.hpp"
#include "fabric/verbs/verbs.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

class DeviceListener final : public Listener {
 public:
  DeviceListener(const Address& address, const Config& config) : config_(config) {
    // On siw, a listener for both families rejects IPv4 peers; each family gets its own.
    int only_v6 = 1;
    ::rdma_set_option(domain_.id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &only_v6,
                      sizeof only_v6);
    domain_.set_traffic_class(config.traffic_class);
    if (!domain_.bind(address) || without_fork<rdma_listen>(domain_.id.get(), SOMAXCONN) != 0) {
      int error = errno;
      // The kernel says this for a port that is taken too, if either address is a wildcard.
      if (error == EADDRNOTAVAIL && Domain().bind(address.with_port(0)) &&
          !Domain().bind(address)) {
        error = EADDRINUSE;
      }
      throw Failure(error == ENODEV ? Error(Errc::no_device)
                                    : system_error("cannot bind " + address.to_string(), error));
    }
    if (!config.interface.empty() && !keeps_to(config.interface)) {
      throw Failure(Errc::invalid_argument,
                    "only a RoCE or InfiniBand address of the interface " +
                        in_quotes(config.interface) +
                        " keeps out the peers of other interfaces; name one, or use fabric=iwarp");
    }
  }

  DeviceListener(const DeviceListener&) = delete;
  DeviceListener(DeviceListener&&) = delete;
  DeviceListener& operator=(const DeviceListener&) = delete;
  DeviceListener& operator=(DeviceListener&&) = delete;
  ~DeviceListener() override {
    if (domain_.owner == ::getpid()) {
      give_up_port();
    }
    domain_.owner = 0;  // it would move the id without the requests
  }

  void give_up_port() noexcept override {
    try {
      take_over();
    } catch (const std::exception&) {  // NOLINT(*-empty-catch): closing the file has to do
    }
  }

  [[nodiscard]] Address address() const override {
    return Address(::rdma_get_local_addr(domain_.id.get()));
  }
  [[nodiscard]] int descriptor() const override { return domain_.channel->fd; }

  std::unique_ptr<Endpoint> accept() override {
    take_over();
    while (CmEvent event = read_event(*domain_.channel)) {
      if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
        throw Failure(Errc::no_device, "the listener's RDMA device was removed");
      }
      if (event->event == RDMA_CM_EVENT_ADDR_CHANGE) {
        throw Failure(Errc::no_device, "the listener's address moved to another RDMA device");
      }
      if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        // The id is destroyed last: that waits until the event has been acknowledged.
        CmId id(event->id);
        CmEvent request = std::move(event);
        auto private_data = private_data_of(*request);
        const std::size_t reads = request->param.conn.initiator_depth;
        request.reset();  // moving the id to its own channel waits for this too
        if (is_meant_for_us(*id)) {
          return std::make_unique<DeviceEndpoint>(id, std::move(private_data), reads, config_);
        }
        ::rdma_reject(id.get(), nullptr, 0);
      }
    }
    if (errno == ENOMEM ||
        errno == EACCES) {  // the event is still there, and will cause no further edge
      throw Failure(system_error("cannot accept a connection"));
    }
    return nullptr;
  }

 private:
  /// For this thread's credentials, which may be those of a forked child. Throws Failure.
  void take_over() {
    domain_.owner = ::getpid();
    if (Descriptor old = renew_channel(*domain_.id)) {
      move_requests(old, *domain_.channel);
      old_file_ = std::move(old);
    }
  }

  /// The connection manager ties an address to its interface. An iWARP device listens with a TCP
  /// socket, which takes packets for that address from any interface.
  [[nodiscard]] bool keeps_to(const std::string& interface) const {
    const ibv_context* device = domain_.id->verbs;
    return address().is_on(interface) &&
           (address().is_loopback() ||
            (device != nullptr && device->device->transport_type != IBV_TRANSPORT_IWARP));
  }

  /// The connection manager takes a loopback address for the wildcard, and listens on all devices.
  [[nodiscard]] bool is_meant_for_us(rdma_cm_id& id) const {
    return !address().is_loopback() ||
           (Address(::rdma_get_local_addr(&id)).octets() == address().octets() &&
            Address(::rdma_get_peer_addr(&id)).is_loopback());
  }

  /// Outlives the events of any request that has not been moved.
  Descriptor old_file_;
  Domain domain_;
  Config config_;
};

}  // namespace

std::unique_ptr<Endpoint> dial(const Address& server, const std::optional<Address>& source,
                               const Config& config) {
  return std::make_unique<DeviceEndpoint>(server, source, config);
}

std::unique_ptr<Listener> listen(const Address& address, const Config& config) {
  return std::make_unique<DeviceListener>(address, config);
}

}  // namespace rpcrdma::fabric::verbs
