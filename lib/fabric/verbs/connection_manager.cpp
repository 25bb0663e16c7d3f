#include "fabric/verbs/device_endpoint.hpp"
#include "fabric/verbs/verbs.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

EventChannel open_channel() {
  EventChannel channel(without_fork<rdma_create_event_channel>());
  if (!channel && errno != ENODEV && errno != ENOENT && errno != ENOSYS) {
    throw Failure(system_error("cannot open the RDMA connection manager"));
  }
  if (!channel) {
    throw Failure(Errc::no_device,
                  "this host has no RDMA device, or the module rdma_ucm is not loaded; see "
                  "`rdma link`, or use fabric=iwarp");
  }
  set_nonblocking(channel->fd);
  return channel;
}

class DeviceListener final : public Listener {
 public:
  DeviceListener(const Address& address, const Config& config) : config_(config) {
    // On siw, a listener for both families rejects IPv4 peers; each family gets its own.
    int only_v6 = 1;
    ::rdma_set_option(domain_.id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &only_v6,
                      sizeof only_v6);
    if (!domain_.bind(address) || without_fork<rdma_listen>(domain_.id.get(), SOMAXCONN) != 0) {
      const int error = errno;
      throw Failure(error == ENODEV ? Error(Errc::no_device)
                                    : system_error("cannot bind " + address.to_string(), error));
    }
    if (domain_.id->verbs != nullptr) {
      domain_.file = DeviceFile::of(*domain_.id->verbs);
    }
    if (!config.interface.empty() && !keeps_to(config.interface)) {
      throw Failure(Errc::invalid_argument,
                    "only a RoCE or InfiniBand address of the interface " +
                        quoted(config.interface) +
                        " keeps out the peers of other interfaces; name one, or use fabric=iwarp");
    }
  }

  [[nodiscard]] Address address() const override {
    return Address(::rdma_get_local_addr(domain_.id.get()));
  }
  [[nodiscard]] int descriptor() const override { return domain_.channel->fd; }

  std::unique_ptr<Endpoint> accept() override {
    while (CmEvent event = next_event(*domain_.channel)) {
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
    if (errno == ENOMEM) {  // the event is still there, and will cause no further edge
      throw Failure(system_error("cannot accept a connection"));
    }
    return nullptr;
  }

 private:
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

  Domain domain_;
  Config config_;
};

}  // namespace

Domain::Domain() : channel(open_channel()) {
  rdma_cm_id* created = nullptr;
  if (without_fork<rdma_create_id>(channel.get(), &created, nullptr, RDMA_PS_TCP) != 0) {
    throw Failure(system_error("cannot create a connection manager id"));
  }
  id.reset(created);
}

Domain::Domain(CmId& accepted) : channel(open_channel()) {
  if (::rdma_migrate_id(accepted.get(), channel.get()) != 0) {
    throw Failure(system_error("cannot accept a connection"));
  }
  id = std::move(accepted);
}

bool Domain::bind(const Address& address) const {
  sockaddr_storage storage = address.storage();
  return without_fork<rdma_bind_addr>(id.get(), reinterpret_cast<sockaddr*>(&storage)) == 0;
}

void Domain::use(std::shared_ptr<ibv_context> context) {
  file = DeviceFile::of(*id->verbs);
  // librdmacm takes the context for a queue pair from the id.
  own_context = std::move(context);
  id->verbs = own_context.get();
}

bool Domain::waits_for_port() const {
  ibv_port_attr port{};
  return id->verbs->device->transport_type != IBV_TRANSPORT_IWARP &&
         ibv_query_port(id->verbs, id->port_num, &port) == 0 && port.state == IBV_PORT_DOWN;
}

std::unique_ptr<Endpoint> dial(const Address& server, const std::optional<Address>& source,
                               const Config& config) {
  return std::make_unique<DeviceEndpoint>(server, source, config);
}

std::unique_ptr<Listener> listen(const Address& address, const Config& config) {
  return std::make_unique<DeviceListener>(address, config);
}

}  // namespace rpcrdma::fabric::verbs
