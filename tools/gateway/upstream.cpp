#include "upstream.hpp"

#include "proxy_header.hpp"

namespace rpcrdma::gateway {

bool Upstream::open(relay::Waker /*relay*/) {
  const Time now = std::chrono::steady_clock::now();
  if (addresses_.empty()) {
    addresses_ = server_.name.addresses();
  }
  for (;;) {
    try {
      return try_address(addresses_.at(address_), now);
    } catch (const Failure&) {
      std::exchange(connection_, {});
      server_.name.refresh(now);
      if (++address_ == addresses_.size()) {
        throw;
      }
    }
  }
}

bool Upstream::deliver_after_close() {
  send_after_close(connection_.socket);
  return true;
}

bool Upstream::try_address(const Address& address, Time now) {
  if (!connection_.socket) {
    connection_ = server_.ports.connect(address);
    give_up_at_ = now + server_.options.connect_timeout / std::ssize(addresses_);
  }
  int error = 0;
  socklen_t size = sizeof error;
  if (::getsockopt(socket(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 && error != 0) {
    throw Failure(system_error("cannot connect to " + address.to_string(), error));
  }
  if (Address::of_peer(socket()).family() == AF_UNSPEC) {
    if (now >= give_up_at_) {
      throw Failure(
          Errc::timed_out,
          address.to_string() + " took no connection within its share of `connect_timeout`");
    }
    return false;
  }
  server_.name.prefer(address);
  if (server_.options.proxy) {
    send_proxy_header();
  }
  return true;
}

void Upstream::send_proxy_header() const {
  // The server judges privilege and finds its cache by this port, so it is ours, not the peer's.
  const auto header = proxy_header(peer_.with_port(Address::of_socket(socket()).port()), local_);
  // A new connection has room for it.
  if (::send(socket(), header.data(), header.size(), MSG_NOSIGNAL) != std::ssize(header)) {
    throw Failure(system_error("cannot send the PROXY header"));
  }
}

}  // namespace rpcrdma::gateway
