// What the two ends tell each other when they connect (RFC 8797).
#pragma once

#include <array>

#include "base/bytes.hpp"

namespace rpcrdma::wire {

/// Holds in both directions until the peer says otherwise (RFC 8166, section 3.3.3).
inline constexpr std::size_t default_threshold = kib;

struct PrivateData {
  bool remote_invalidation = false;
  /// Multiples of 1 KiB, up to 256 KiB.
  std::size_t send_size = default_threshold;
  std::size_t receive_size = default_threshold;

  [[nodiscard]] std::array<std::byte, 8> encode() const;
  /// Gives the defaults if `bytes` hold nothing usable.
  static PrivateData decode(Bytes bytes);

  bool operator==(const PrivateData&) const = default;
};

}  // namespace rpcrdma::wire
