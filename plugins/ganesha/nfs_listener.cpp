#include "ganesha/nfs_listener.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <netinet/in.h>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "ganesha/ntirpc.hpp"
#include "ganesha/socket_bypass.hpp"

namespace rpcrdma::ganesha {
namespace {

/// There are too few reserved ports for all clients to share one queue.
constexpr std::size_t reserved_port_queues = 256;

/// So that a READ or a WRITE without the bypass passes in one piece.
void enlarge(int socket) {
  constexpr int size = mib;
  if (::setsockopt(socket, SOL_SOCKET, SO_SNDBUFFORCE, &size, sizeof size) != 0) {
    ::setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
  }
}

void assign(rpc_address& field, const Address& address) {
  field.ss = address.storage();
  field.nb.len = address.size();
}

}  // namespace

class NfsListener::SocketPair final : public relay::Stream {
 public:
  SocketPair(const NfsListener& listener, const rpcrdma_info& info, relay::PortQueue::Lease port)
      : listener_(listener),
        port_(std::move(port)),
        peer_(listener.as_accepted(Address(info.peer), port_.port())),
        local_(listener.as_accepted(Address(info.local), listener.address_.port())),
        bypass_(listener.has_bypass_ ? std::make_shared<SocketBypass>() : nullptr) {}

  ~SocketPair() override {
    if (bypass_) {
      bypass_->detach();
    }
  }

  [[nodiscard]] int socket() const override { return ours_.get(); }
  relay::SocketBypass* bypass() override { return bypass_.get(); }

  /// libntirpc 6 closes the stream as soon as it reads its end, while another thread may be about
  /// to start the last call. What it has not read is lost if a reply finds the stream closed.
  bool deliver_after_close() override {
    if (bypass_) {
      bypass_->spare_batched();
    }
    return false;
  }

  bool open(relay::Waker relay) override {
    // Allocated first, so that nothing throws while the transport is half made.
    auto share = std::make_unique<SocketBypass::Share>(bypass_);
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      throw Failure(system_error("cannot create a socket pair"));
    }
    ours_ = Descriptor(ends[0]);
    const int theirs = ends[1];
    // Ganesha's end has to block: libntirpc would take half of a record mark for a whole one.
    ::fcntl(ours_.get(), F_SETFL, O_NONBLOCK);
    enlarge(ours_.get());
    enlarge(theirs);

    const Creation& parent = listener_.creation_;
    SVCXPRT* transport = ::svc_fd_ncreatef(theirs, parent.send_size, parent.receive_size,
                                           SVC_CREATE_FLAG_CLOSE | SVC_CREATE_FLAG_XPRT_NOREG);
    if (transport == nullptr) {
      ::close(theirs);
      throw Failure(Errc::rejected, "Ganesha took no further connection; see RPC_Max_Connections");
    }
    check_new(*transport);
    const bool adopted = adopt(*transport, std::move(share), relay);
    if (!adopted) {
      layout().destroy(transport);
    }
    layout().release(transport);
    if (!adopted) {
      throw Failure(Errc::rejected, "Ganesha did not take the connection");
    }
    return true;
  }

 private:
  /// libntirpc finds transports by descriptor. It knows a listener for a moment after closing it,
  /// and leaves a new transport half made if an old event for that number comes between. This lets
  /// go of either, whose end closes the descriptor, and throws Failure.
  void check_new(SVCXPRT& transport) const {
    if (transport.xp_ops == nullptr) {
      static SocketBypass::Operations enough_to_end = [this] {
        SocketBypass::Operations operations = *listener_.creation_.transport->xp_ops;
        operations.xp_free_user_data = nullptr;
        return operations;
      }();
      transport.xp_ops = &enough_to_end;
      layout().destroy(&transport);
    } else if (transport.xp_dispatch.rendezvous_cb == nullptr) {
      return;
    }
    layout().release(&transport);
    throw Failure(Errc::rejected, "Ganesha made no new transport for the connection");
  }

  /// What libntirpc does after accept().
  [[nodiscard]] bool adopt(SVCXPRT& transport, std::unique_ptr<SocketBypass::Share> share,
                           relay::Waker relay) const {
    SVCXPRT* parent = listener_.creation_.transport;
    assign(*layout().remote_address(&transport), peer_);
    assign(*layout().local_address(&transport), local_);
    // This hook lets go of the duplicate request cache. It is unset until a TCP client has come.
    SVC_CONTROL(&transport, SVCSET_XP_FREE_USER_DATA,
                reinterpret_cast<void*>(parent->xp_ops->xp_free_user_data));
    layout().ref(parent);
    transport.xp_parent = parent;
    return parent->xp_dispatch.rendezvous_cb(&transport) == XPRT_IDLE &&
           (!bypass_ || SocketBypass::install(std::move(share), transport, socket(), relay)) &&
           ::svc_rqst_evchan_reg(listener_.channel_, &transport, SVC_RQST_FLAG_CHAN_AFFINITY) == 0;
  }

  const NfsListener& listener_;
  relay::PortQueue::Lease port_;
  Address peer_;
  Address local_;
  Descriptor ours_;
  std::shared_ptr<SocketBypass> bypass_;
};

NfsListener::NfsListener(const Creation& creation, bool resvport)
    : creation_(creation), address_(Address::of_socket(creation.socket)) {
  prove_layout(*creation.transport, creation.socket);
  for (std::size_t count = resvport ? reserved_port_queues : 1; count != 0; --count) {
    ports_.emplace_back(resvport ? 1 : IPPORT_RESERVED,
                        resvport ? IPPORT_RESERVED - 1 : UINT16_MAX);
  }
  // Never released: Ganesha closes the socket itself, and the last release would do so again.
  layout().ref(creation.transport);
  if (const int error = ::svc_rqst_new_evchan(&channel_, nullptr, SVC_RQST_FLAG_NONE); error != 0) {
    throw Failure(system_error("cannot create an event channel in libntirpc", error));
  }
}

std::string NfsListener::choose_route() {
  const char* obstacle = SocketBypass::obstacle(*creation_.transport);
  has_bypass_ = obstacle == nullptr;
  return has_bypass_ ? fmt::format("NFS calls take the fast route, in memory ({})", ntirpc_name())
                     : fmt::format("NFS calls take the slow route, through a socket pair ({}): {}",
                                   ntirpc_name(), obstacle);
}

bool NfsListener::is_ipv6_only() const {
  int only = 0;
  socklen_t size = sizeof only;
  return ::getsockopt(creation_.socket, IPPROTO_IPV6, IPV6_V6ONLY, &only, &size) == 0 && only != 0;
}

/// In the listener's family, and with no stray byte: Ganesha hashes all of them.
Address NfsListener::as_accepted(const Address& address, std::uint16_t port) const {
  const auto octets = address.octets();
  sockaddr_in6 form{};
  form.sin6_family = AF_INET6;
  std::memcpy(&form.sin6_addr, octets.data(), octets.size());
  if (IN6_IS_ADDR_LINKLOCAL(&form.sin6_addr)) {
    form.sin6_scope_id = reinterpret_cast<const sockaddr_in6*>(address.get())->sin6_scope_id;
  }
  const Address mapped = Address(reinterpret_cast<const sockaddr*>(&form)).with_port(port);
  return address_.family() == AF_INET6 ? mapped : mapped.unmapped();
}

std::unique_ptr<relay::Stream> NfsListener::stream_for(const rpcrdma_info& info) {
  const std::size_t hash = std::hash<std::string>()(Address(info.peer).unmapped().host());
  relay::PortQueue& queue = ports_.at(hash % ports_.size());
  relay::PortQueue::Lease port = queue.take();
  if (!port) {
    throw Failure(Errc::rejected,
                  fmt::format("turned away: all {} source ports{} are in use", queue.capacity(),
                              ports_.size() > 1 ? " of `resvport`" : ""));
  }
  return std::make_unique<SocketPair>(*this, info, std::move(port));
}

}  // namespace rpcrdma::ganesha
