#include "base/listening.hpp"
#include "fabric/iwarp/iwarp.hpp"
#include "fabric/iwarp/stream.hpp"

namespace rpcrdma::fabric::iwarp {
namespace {

/// A socket of IPv6 uses the first option for peers on IPv4. Accepted sockets inherit both.
void set_traffic_class(int socket, std::optional<std::uint8_t> traffic_class) {
  if (traffic_class) {
    const int value = *traffic_class;
    ::setsockopt(socket, IPPROTO_IP, IP_TOS, &value, sizeof value);
    ::setsockopt(socket, IPPROTO_IPV6, IPV6_TCLASS, &value, sizeof value);
  }
}

class SocketListener final : public Listener {
 public:
  SocketListener(const Address& address, const Config& config)
      : tcp_(address, config.dual_stack, config.interface), config_(config) {
    set_traffic_class(tcp_.descriptor(), config.traffic_class);
  }

  [[nodiscard]] Address address() const override { return tcp_.address(); }
  [[nodiscard]] int descriptor() const override { return tcp_.descriptor(); }

  std::unique_ptr<Endpoint> accept() override {
    Address peer;
    Descriptor socket = tcp_.accept(SOCK_NONBLOCK, peer);
    return socket ? std::make_unique<Stream>(std::move(socket), Role::server, peer, config_)
                  : nullptr;
  }
  void give_up_port() noexcept override { ::shutdown(descriptor(), SHUT_RDWR); }

 private:
  TcpListener tcp_;
  Config config_;
};

}  // namespace

std::unique_ptr<Endpoint> dial(const Address& server, const std::optional<Address>& source,
                               const Config& config) {
  Descriptor socket(::socket(server.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                    "cannot open a socket");
  set_traffic_class(socket.get(), config.traffic_class);
  if (source) {
    bind_to(socket, *source);
  }
  if (::connect(socket.get(), server.get(), server.size()) != 0 && errno != EINPROGRESS) {
    throw Failure(Error(static_cast<Errc>(errno)));
  }
  return std::make_unique<Stream>(std::move(socket), Role::client, server, config);
}

std::unique_ptr<Listener> listen(const Address& address, const Config& config) {
  return std::make_unique<SocketListener>(address, config);
}

}  // namespace rpcrdma::fabric::iwarp
