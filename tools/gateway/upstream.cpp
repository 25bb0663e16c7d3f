#include "upstream.hpp"

#include "proxy_header.hpp"

namespace rpcrdma::gateway {

bool Upstream::open(relay::Waker /*relay*/) {
  for (;;) {
    try {
      return try_address(server_.addresses.at(address_));
    } catch (const Failure&) {
      std::exchange(connection_, {});
      if (++address_ == server_.addresses.size()) {
        throw;
      }
    }
  }
}

bool Upstream::deliver_after_close() {
  send_after_close(connection_.socket);
  return true;
}

bool Upstream::try_address(const Address& address) {
  const Time now = std::chrono::steady_clock::now();
  if (!connection_.socket) {
    connection_ = server_.ports.connect(address);
    const bool is_last = address_ + 1 == server_.addresses.size();
    give_up_at_ = is_last ? never : now + server_.connect_timeout / std::ssize(server_.addresses);
  }
  int error = 0;
  socklen_t size = sizeof error;
  if (::getsockopt(socket(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 && error != 0) {
    throw Failure(system_error("cannot connect to " + address.to_string(), error));
  }
  if (Address::of_peer(socket()).family() == AF_UNSPEC) {
    if (now >= give_up_at_) {
      throw Failure(Errc::timed_out, address.to_string() + " does not answer");
    }
    return false;
  }
  if (server_.proxy) {
    introduce_peer();
  }
  return true;
}

void Upstream::introduce_peer() const {
  // The server judges privilege and finds its cache by this port, so it is ours, not the peer's.
  const auto header = proxy_header(peer_.with_port(Address::of_socket(socket()).port()), local_);
  // A new connection has room for it.
  if (::send(socket(), header.data(), header.size(), MSG_NOSIGNAL) != std::ssize(header)) {
    throw Failure(system_error("cannot send the PROXY header"));
  }
}

}  // namespace rpcrdma::gateway
