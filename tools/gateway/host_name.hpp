#pragma once

#include <mutex>

#include "base/lookup.hpp"
#include "base/options.hpp"

namespace rpcrdma::gateway {

/// A host's latest addresses, for any thread. Only the constructor waits for the name server: a
/// worker that did would hold up all of its clients.
class HostName : Immovable {
 public:
  /// Throws Failure.
  HostName(std::string name, std::uint16_t port, const Options& options)
      : name_(std::move(name)), port_(port), options_(options), addresses_(resolve(name_, port)) {}

  /// Begins a lookup, unless one is under way. If that fails, the old addresses stay.
  void refresh(Time now) noexcept;
  /// Whether a lookup is under way, and may still end soon.
  bool is_worth_waiting(Time now);
  /// Never empty.
  std::vector<Address> addresses();
  /// Puts an address that has worked first.
  void prefer(const Address& address);

 private:
  void collect() noexcept;

  const std::string name_;
  const std::uint16_t port_;
  const Options& options_;
  std::mutex mutex_;
  std::vector<Address> addresses_;
  Address preferred_;
  Lookup lookup_;
  Time wait_until_;
};

}  // namespace rpcrdma::gateway
