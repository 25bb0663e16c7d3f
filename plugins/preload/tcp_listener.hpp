#pragma once

#include <string>

#include "base/address.hpp"
#include "base/descriptor.hpp"

namespace rpcrdma::preload {

/// Where a listener can be reached.
struct Scope {
  /// Its port means nothing.
  Address address;
  /// Empty for any.
  std::string interface;

  /// Whether every peer of `narrow` is one of this scope too.
  [[nodiscard]] bool covers(const Scope& narrow) const;
  [[nodiscard]] bool operator==(const Scope& other) const {
    return covers(other) && other.covers(*this);
  }
  /// As listen() of the C table takes it.
  [[nodiscard]] std::string to_string() const;
};

/// A listening socket of the program. The program owns it, and may change or close it at any time.
class TcpListener {
 public:
  /// With -1 there is none, and RDMA stands alone.
  explicit TcpListener(int socket) : socket_(socket) {}

  [[nodiscard]] int descriptor() const { return socket_.get(); }
  [[nodiscard]] bool is_closed() const { return descriptor() >= 0 && !socket_.is_intact(); }
  /// It listens, and libtirpc accepts its peers.
  [[nodiscard]] bool is_accepting() const;
  void set_registered(bool registered) { registered_ = registered; }

  /// 0 if there is none. It takes no lock, unlike the getsockname() of this library.
  [[nodiscard]] std::uint16_t port() const;
  /// That of SO_BINDTODEVICE, or empty. Throws Failure.
  [[nodiscard]] std::string interface() const;
  /// A way in which it chooses among peers that RDMA cannot follow, or null.
  [[nodiscard]] const char* unsupported_restriction() const;
  /// An RDMA listener is opened in the calling thread's network namespace.
  [[nodiscard]] bool is_in_this_network_namespace() const;

 private:
  KnownFile socket_;
  bool registered_ = true;
};

}  // namespace rpcrdma::preload
