// Turns an address and the option `fabric` into endpoints.
#pragma once

#include "base/options.hpp"
#include "fabric/fabric.hpp"

namespace rpcrdma::runtime {

fabric::Config config_for(const Options& options);

/// Where a client connects. The fabric is chosen once: a failure is never retried on the other.
class Dialer {
 public:
  /// Throws Failure.
  Dialer(std::string_view address, const Options& options);

  /// Starts over with the host's first address.
  void rewind() {
    next_ = 0;
    ports_tried_ = 0;
  }
  /// Whether there is another address to try, or another source port for the same one.
  bool has_more_after(const Error& why);
  /// Tries the addresses that are left until a connection begins. Throws the last Failure.
  std::unique_ptr<fabric::Endpoint> dial();

  /// Adds to `why` the address that was tried last, and the fabric.
  [[nodiscard]] Error explain(const Error& why) const noexcept;
  [[nodiscard]] const char* fabric_name() const { return verbs_ ? "verbs" : "iwarp"; }

 private:
  [[nodiscard]] bool has_more() const { return next_ < servers_.size(); }
  [[nodiscard]] std::optional<Address> source_for(const Address& server) const;

  std::vector<Address> servers_;
  std::vector<Address> sources_;
  std::size_t next_ = 0;
  int ports_tried_ = 0;
  bool verbs_ = false;
  fabric::Config config_;
};

}  // namespace rpcrdma::runtime
