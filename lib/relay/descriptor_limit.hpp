// Turns clients away while the process still has descriptors for those that it serves.
#pragma once

#include <string>

#include "base/error.hpp"

namespace rpcrdma::relay {

/// How RLIMIT_NOFILE is divided. It is read when this is made.
class DescriptorLimit {
 public:
  /// The clients get half of the limit if `is_shared`, and otherwise nearly all that is free.
  explicit DescriptorLimit(bool is_shared);

  [[nodiscard]] std::size_t for_clients() const { return for_clients_; }
  /// Peers take descriptors during their handshake too, before they count as clients.
  [[nodiscard]] std::size_t max_handshakes() const { return limit_ / 32 + 1; }
  /// Whatever has taken them, hardly any descriptors are left. `any` is one that is open.
  [[nodiscard]] bool is_nearly_reached(int any) const;
  /// Why a client is turned away, for the log.
  [[nodiscard]] std::string refusal() const;

 private:
  std::size_t limit_;
  std::size_t for_clients_;
};

/// The text of `why`, and the limit to raise if descriptors have run out.
std::string with_remedy(const Error& why);

}  // namespace rpcrdma::relay
