#include <netinet/in.h>
#include <netinet/tcp.h>

#include "bench/peer.hpp"

namespace rpcrdma::bench {
namespace {

Descriptor tcp_socket(const Address& address) {
  Descriptor socket(::socket(address.family(), SOCK_STREAM, 0), "socket");
  socket.set_option(IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

template <typename Span, typename Move>
bool move_all(Span bytes, Move move) {
  while (!bytes.empty()) {
    const ssize_t moved = move(bytes);
    if (moved == 0 || (moved < 0 && errno != EAGAIN)) {
      return false;
    }
    bytes = bytes.subspan(static_cast<std::size_t>(std::max<ssize_t>(moved, 0)));
  }
  return true;
}

std::size_t size_of(const Arguments& arguments, const std::string& key) {
  return arguments.number(key) * arguments.number("batch", 1);
}

}  // namespace

Descriptor listen_on(const Address& address) {
  Descriptor socket = tcp_socket(address);
  require(
      ::bind(socket.get(), address.get(), address.size()) == 0 && ::listen(socket.get(), 8) == 0,
      "cannot listen");
  return socket;
}

Descriptor connect_to(const Address& address) {
  Descriptor socket = tcp_socket(address);
  require(::connect(socket.get(), address.get(), address.size()) == 0, "cannot connect");
  return socket;
}

void announce_port(std::uint16_t port) {
  fmt::print("{{\"port\": {}}}\n", port);
  static_cast<void>(std::fflush(stdout));
}

bool send_all(int socket, Bytes bytes) {
  return move_all(bytes, [socket](Bytes left) {
    return ::send(socket, left.data(), left.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  });
}

bool receive_all(int socket, MutableBytes bytes) {
  return move_all(bytes, [socket](MutableBytes left) {
    return ::recv(socket, left.data(), left.size(), MSG_DONTWAIT);
  });
}

void serve_raw(const Arguments& arguments) {
  const Descriptor listener = listen_on(arguments.address());
  announce_port(Address::of_socket(listener.get()).port());
  const MidPage request(size_of(arguments, "out"));
  const MidPage response(size_of(arguments, "in"));
  for (;;) {
    const Descriptor socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept");
    while (receive_all(socket.get(), request.bytes()) && send_all(socket.get(), response.bytes())) {
    }
  }
}

void call_raw(const Arguments& arguments) {
  const Descriptor socket = connect_to(arguments.address());
  const MidPage request(size_of(arguments, "out"));
  const MidPage response(size_of(arguments, "in"));
  const std::size_t batch = arguments.number("batch", 1);
  Meter meter(arguments.length());
  for (Time now = Clock::now(), began = now; meter.record(began, now, batch); now = Clock::now()) {
    began = now;
    require(send_all(socket.get(), request.bytes()) && receive_all(socket.get(), response.bytes()),
            "the server left");
  }
  meter.print();
}

}  // namespace rpcrdma::bench
