#include "source_ports.hpp"

#include <fmt/format.h>
#include <netinet/tcp.h>

#include "base/bytes.hpp"

namespace rpcrdma::gateway {
namespace {

/// As for Linux's own NFS client, and the dynamic ports of RFC 6335.
constexpr std::uint16_t lowest_reserved = 665;
constexpr std::uint16_t lowest_dynamic = 49152;
/// What a socket has taken cannot be taken back when its client leaves, so it takes little more
/// than it can send at once.
constexpr int max_unsent = 16 * kib;

bool bind_to(const Descriptor& socket, int family, std::uint16_t port) {
  sockaddr_storage any{};
  any.ss_family = static_cast<sa_family_t>(family);
  const Address source = Address(any).with_port(port);
  return ::bind(socket.get(), source.get(), source.size()) == 0;
}

/// Connecting a datagram socket sends nothing.
bool has_route_to(const Address& server) {
  const Descriptor socket(::socket(server.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return socket && ::connect(socket.get(), server.get(), server.size()) == 0;
}

/// False if another program has the port.
bool try_to_connect(const SourcePorts::Connection& connection, const Address& server) {
  const Descriptor& socket = connection.socket;
  reset_on_close(socket);
  socket.set_option(IPPROTO_TCP, TCP_NOTSENT_LOWAT, max_unsent);
  if (bind_to(socket, server.family(), connection.port.port()) &&
      (::connect(socket.get(), server.get(), server.size()) == 0 || errno == EINPROGRESS)) {
    return true;
  }
  const int error = errno;
  if (error == EADDRINUSE || (error == EADDRNOTAVAIL && has_route_to(server))) {
    return false;
  }
  throw Failure(system_error("cannot connect to " + server.to_string(), error));
}

}  // namespace

SourcePorts::SourcePorts(bool reserved)
    : is_reserved_(reserved),
      ports_(reserved ? lowest_reserved : lowest_dynamic,
             reserved ? IPPORT_RESERVED - 1 : UINT16_MAX) {
  if (reserved && !bind_to(open_tcp(AF_INET), AF_INET, IPPORT_RESERVED - 1) && errno == EACCES) {
    throw Failure(static_cast<Errc>(EACCES),
                  "the option `resvport` needs root, or the capability CAP_NET_BIND_SERVICE");
  }
}

SourcePorts::Connection SourcePorts::connect(const Address& server) {
  for (std::size_t tries = 0; tries < ports_.capacity(); ++tries) {
    Connection connection{ports_.take(), open_tcp(server.family())};
    if (!connection.port) {
      break;
    }
    // While a server on this host is down, a socket on its port would connect to itself.
    if (connection.port.port() != server.port() && try_to_connect(connection, server)) {
      return connection;
    }
  }
  throw Failure(static_cast<Errc>(EADDRINUSE),
                fmt::format("all {} source ports{} are in use", ports_.capacity(),
                            is_reserved_ ? " of `resvport`" : ""));
}

}  // namespace rpcrdma::gateway
