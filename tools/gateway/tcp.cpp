#include "tcp.hpp"

#include <netinet/tcp.h>

namespace rpcrdma::gateway {

Descriptor open_tcp(int family) {
  Descriptor socket(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                    "cannot open a socket");
  socket.set_option(SOL_SOCKET, SO_REUSEADDR, 1);
  tune_for_calls(socket);
  return socket;
}

void tune_for_calls(const Descriptor& socket) {
  constexpr int idle_seconds = 60;
  constexpr int seconds_between_probes = 10;
  socket.set_option(IPPROTO_TCP, TCP_NODELAY, 1);
  // A peer that has vanished would keep its RDMA connection for ever.
  socket.set_option(SOL_SOCKET, SO_KEEPALIVE, 1);
  socket.set_option(IPPROTO_TCP, TCP_KEEPIDLE, idle_seconds);
  socket.set_option(IPPROTO_TCP, TCP_KEEPINTVL, seconds_between_probes);
}

void reset_on_close(const Descriptor& socket) {
  const linger none{.l_onoff = 1, .l_linger = 0};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &none, sizeof none);
}

void send_after_close(const Descriptor& socket) {
  const linger in_background{.l_onoff = 0, .l_linger = 0};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &in_background, sizeof in_background);
}

}  // namespace rpcrdma::gateway
