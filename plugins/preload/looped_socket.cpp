#include "preload/looped_socket.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <tuple>

#include "base/address.hpp"
#include "preload/tcp_listener.hpp"

namespace rpcrdma::preload {
namespace {

/// TCP takes its own SYN for a simultaneous open (RFC 9293, section 3.5).
bool connect_to_itself(int socket, const Address& host) {
  const int on = 1;
  ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  // This fails on a socket that has kept the reserved port which libnfs gave it.
  std::ignore = ::bind(socket, host.get(), host.size());
  const Address itself = host.with_port(Address::of_socket(socket).port());
  pollfd connected{socket, POLLOUT, 0};
  return (::connect(socket, itself.get(), itself.size()) == 0 || errno == EINPROGRESS) &&
         TEMP_FAILURE_RETRY(::poll(&connected, 1, 2000)) == 1 && connected.revents == POLLOUT;
}

}  // namespace

void LoopedSocket::loop(int socket) {
  constexpr std::string_view action = "cannot connect a TCP socket to itself; is `lo` up?";
  const Address local = Address::of_socket(socket);
  // The socket's own address may go with its link, but one that is bound to that needs it.
  const Address host = TcpListener(socket).interface().empty()
                           ? resolve(local.family() == AF_INET ? "127.0.0.1" : "::1", 0).front()
                           : local.with_port(0);
  const Descriptor trial(::socket(host.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                         "cannot open a socket");
  const sockaddr nowhere{.sa_family = AF_UNSPEC, .sa_data = {}};
  const bool is_allowed = connect_to_itself(trial.get(), host);
  std::ignore = ::connect(trial.get(), &nowhere, sizeof nowhere);  // or it would linger
  if (!is_allowed || ::connect(socket, &nowhere, sizeof nowhere) != 0 ||
      !connect_to_itself(socket, host)) {
    throw Failure(Errc::refused, std::string(action));
  }
}

// These two use the functions that this module does not replace.

void LoopedSocket::ring() {
  if (!is_rung_ && socket_.is_intact()) {
    is_rung_ = ::sendto(socket_.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, nullptr, 0) == 1;
  }
}

/// Also if it is not rung: the byte may have been on its way the last time.
void LoopedSocket::silence() {
  std::array<char, 16> bytes{};
  ::recvfrom(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT, nullptr, nullptr);
  is_rung_ = false;
}

}  // namespace rpcrdma::preload
