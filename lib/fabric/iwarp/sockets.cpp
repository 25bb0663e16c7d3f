#include <netinet/in.h>

#include "fabric/iwarp/iwarp.hpp"
#include "fabric/iwarp/stream.hpp"

namespace rpcrdma::fabric::iwarp {
namespace {

Descriptor open_socket(const Address& address) {
  return {::socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
          "cannot open a socket"};
}

void bind_to(const Descriptor& socket, const Address& address) {
  if (::bind(socket.get(), address.get(), address.size()) != 0) {
    const int error = errno;
    throw Failure(system_error("cannot bind " + address.to_string(), error));
  }
}

class SocketListener final : public Listener {
 public:
  SocketListener(const Address& address, const Config& config)
      : socket_(open_socket(address)), config_(config) {
    socket_.set_option(SOL_SOCKET, SO_REUSEADDR, 1);
    if (address.family() == AF_INET6) {
      socket_.set_option(IPPROTO_IPV6, IPV6_V6ONLY, config.dual_stack ? 0 : 1);
    }
    if (const std::string& name = config.interface;
        !name.empty() && ::setsockopt(socket_.get(), SOL_SOCKET, SO_BINDTODEVICE, name.c_str(),
                                      static_cast<socklen_t>(name.size())) != 0) {
      const int error = errno;
      throw Failure(system_error("cannot bind to the interface " + quoted(name), error));
    }
    bind_to(socket_, address);
    if (::listen(socket_.get(), SOMAXCONN) != 0) {
      throw Failure(system_error("cannot listen"));
    }
  }

  [[nodiscard]] Address address() const override { return Address::of_socket(socket_.get()); }
  [[nodiscard]] int descriptor() const override { return socket_.get(); }

  std::unique_ptr<Endpoint> accept() override {
    for (;;) {
      sockaddr_storage peer{};
      socklen_t size = sizeof peer;
      Descriptor socket(::accept4(socket_.get(), reinterpret_cast<sockaddr*>(&peer), &size,
                                  SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (socket) {
        return std::make_unique<Stream>(std::move(socket), Role::server, Address(peer), config_);
      }
      if (errno == EAGAIN) {
        return nullptr;
      }
      if (errno != ECONNABORTED) {
        throw Failure(system_error("cannot accept a connection"));
      }
    }
  }

 private:
  Descriptor socket_;
  Config config_;
};

}  // namespace

std::unique_ptr<Endpoint> dial(const Address& server, const std::optional<Address>& source,
                               const Config& config) {
  Descriptor socket = open_socket(server);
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
