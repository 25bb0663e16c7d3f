#include "tcp.hpp"

#include <netinet/tcp.h>

namespace rpcrdma::gateway {
namespace {

template <typename Value>
void set(const Descriptor& socket, int level, int name, Value value) {
  ::setsockopt(socket.get(), level, name, &value, sizeof value);
}

}  // namespace

Descriptor open_tcp(int family) {
  constexpr int idle_seconds = 60;
  constexpr int seconds_between_probes = 10;
  Descriptor socket(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                    "cannot open a socket");
  set(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  set(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  // A peer that has vanished would keep its RDMA connection for ever.
  set(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set(socket, IPPROTO_TCP, TCP_KEEPIDLE, idle_seconds);
  set(socket, IPPROTO_TCP, TCP_KEEPINTVL, seconds_between_probes);
  if (family == AF_INET6) {
    set(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  }
  return socket;
}

void reset_on_close(const Descriptor& socket) {
  set(socket, SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
}

}  // namespace rpcrdma::gateway
