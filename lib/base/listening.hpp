// Listens on several local addresses at once, all with one port.
#pragma once

#include <netinet/in.h>

#include <algorithm>
#include <list>

#include "base/address.hpp"
#include "base/descriptor.hpp"

namespace rpcrdma {

/// Whether listening failed because this host lacks the address, its family or its device.
inline bool is_absent(Errc code) {
  return code == static_cast<Errc>(EAFNOSUPPORT) || code == static_cast<Errc>(EADDRNOTAVAIL) ||
         code == Errc::no_device;
}

inline bool is_port_taken(const Error& why) {
  return why.code == static_cast<Errc>(EADDRINUSE);
}

/// Leaves out the addresses that another of the list covers, and IPv6 on a host that has it turned
/// off. Never empty unless `all` is.
inline std::vector<Address> usable_addresses(const std::vector<Address>& all) {
  const auto covers = [](const Address& wide, const Address& narrow) {
    return wide.is_wildcard() ? wide.family() == narrow.family() : wide.host() == narrow.host();
  };
  std::vector<Address> usable;
  for (const Address& address : all) {
    const Descriptor socket(::socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
    if ((socket || errno != EAFNOSUPPORT) &&
        std::ranges::none_of(usable, [&](const Address& each) { return covers(each, address); })) {
      std::erase_if(usable, [&](const Address& each) { return covers(address, each); });
      usable.push_back(address);
    }
  }
  return usable.empty() ? all : usable;
}

template <typename Listener>
struct Listeners {
  std::list<Listener> open;
  /// Why the others are not.
  std::vector<Error> failures;
  std::uint16_t port = 0;
};

/// Calls `listen(place, port)` for each of `places`. It returns a listener that has an address(),
/// or throws Failure. With port 0 the first listener picks one, and all start again if another
/// finds that port taken.
template <typename Places, typename Listen>
auto listen_on_each(const Places& places, std::uint16_t port, Listen listen) {
  // RDMA's connection manager picks a free port without asking TCP, whose ports iWARP uses.
  constexpr int max_ports_tried = 1000;
  for (int tries = 1;; ++tries) {
    Listeners<decltype(listen(places.front(), port))> result{{}, {}, port};
    for (const auto& place : places) {
      try {
        result.port = result.open.emplace_back(listen(place, result.port)).address().port();
      } catch (const Failure& failure) {
        result.failures.push_back(failure.error());
      }
    }
    if (port != 0 || tries == max_ports_tried ||
        std::ranges::none_of(result.failures, is_port_taken)) {
      return result;
    }
  }
}

/// A non-blocking TCP socket that listens.
class TcpListener {
 public:
  /// With `dual_stack`, IPv6's wildcard serves IPv4 too. `interface`, unless it is empty, is the
  /// only one by which peers may come. Throws Failure.
  explicit TcpListener(const Address& address, bool dual_stack = false,
                       const std::string& interface = {});

  /// On each of `addresses` that this host has, and at least one. Throws Failure.
  static std::list<TcpListener> on_each(const std::vector<Address>& addresses, std::uint16_t port);

  [[nodiscard]] Address address() const { return Address::of_socket(socket_.get()); }
  [[nodiscard]] int descriptor() const { return socket_.get(); }
  /// The next peer's socket, with `flags` as for accept4(). None if no peer waits. Throws Failure.
  Descriptor accept(int flags, Address& peer) const;

 private:
  Descriptor socket_;
};

/// Throws Failure.
inline void bind_to(const Descriptor& socket, const Address& address) {
  if (::bind(socket.get(), address.get(), address.size()) != 0) {
    const int error = errno;
    throw Failure(system_error("cannot bind " + address.to_string(), error));
  }
}

inline TcpListener::TcpListener(const Address& address, bool dual_stack,
                                const std::string& interface)
    : socket_(::socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
              "cannot open a socket") {
  socket_.set_option(SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.family() == AF_INET6) {
    socket_.set_option(IPPROTO_IPV6, IPV6_V6ONLY, dual_stack ? 0 : 1);
  }
  if (!interface.empty() &&
      ::setsockopt(socket_.get(), SOL_SOCKET, SO_BINDTODEVICE, interface.c_str(),
                   static_cast<socklen_t>(interface.size())) != 0) {
    const int error = errno;
    throw Failure(
        system_error("cannot bind to the interface " + rpcrdma::in_quotes(interface), error));
  }
  bind_to(socket_, address);
  if (::listen(socket_.get(), SOMAXCONN) != 0) {
    throw Failure(system_error("cannot listen"));
  }
}

inline std::list<TcpListener> TcpListener::on_each(const std::vector<Address>& addresses,
                                                   std::uint16_t port) {
  auto listeners = listen_on_each(usable_addresses(addresses), port,
                                  [](const Address& each, std::uint16_t shared) {
                                    return TcpListener(each.with_port(shared));
                                  });
  const auto fatal = std::ranges::find_if_not(listeners.failures, is_absent, &Error::code);
  if (fatal != listeners.failures.end() || listeners.open.empty()) {
    const Error& why = fatal != listeners.failures.end() ? *fatal : listeners.failures.back();
    throw Failure(why.code, "cannot listen on TCP: " + why.text);
  }
  return std::move(listeners.open);
}

inline Descriptor TcpListener::accept(int flags, Address& peer) const {
  for (;;) {
    sockaddr_storage storage{};
    socklen_t size = sizeof storage;
    Descriptor socket(::accept4(socket_.get(), reinterpret_cast<sockaddr*>(&storage), &size,
                                flags | SOCK_CLOEXEC));
    if (socket || errno == EAGAIN) {
      peer = Address(storage);
      return socket;
    }
    if (errno != ECONNABORTED) {
      throw Failure(system_error("cannot accept a connection"));
    }
  }
}

}  // namespace rpcrdma
