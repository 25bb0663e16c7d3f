// What the two ends tell each other when they connect (RFC 8797).
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/bytes.hpp"
#include "base/types.hpp"

namespace rpcrdma::wire {

/// Holds in both directions until the peer says otherwise (RFC 8166, section 3.3.3).
inline constexpr std::size_t default_threshold = kib;

/// What our own ends can agree on beyond RFC 8166. docs/extensions.md has the format.
enum class Features : std::uint16_t {
  none = 0,
  no_reply = 1,
  identity = 2,
  any_size = 4,
  probe = 8,
  overlap = 16,
  all = no_reply | identity | any_size | probe | overlap
};

constexpr bool has(Features set, Features wanted) {
  return (raw(set) & raw(wanted)) != 0;
}

constexpr Features operator&(Features a, Features b) {
  return static_cast<Features>(raw(a) & raw(b));
}

constexpr Features without(Features set, Features unwanted) {
  return static_cast<Features>(raw(set) & ~raw(unwanted));
}

/// Which connection of which client this is. `client` is a secret: whoever knows it can end that
/// client's connections.
struct Identity {
  std::array<std::byte, 16> client{};
  std::uint16_t path = 0;
  /// Counts the path's attempts to connect.
  std::uint64_t generation = 0;
  /// The TCP port of the server that the client means, or 0.
  std::uint16_t tcp_port = 0;

  bool operator==(const Identity&) const = default;
};

struct PrivateData {
  bool remote_invalidation = false;
  /// Multiples of 1 KiB, up to 256 KiB.
  std::size_t send_size = default_threshold;
  std::size_t receive_size = default_threshold;
  /// Unless there are none, they go in a block behind the RFC's eight bytes.
  Features features = Features::none;
  /// Only from a client, and only with Features::identity.
  std::optional<Identity> identity{};

  [[nodiscard]] std::vector<std::byte> encode() const;
  /// Gives the defaults if `bytes` hold nothing usable.
  static PrivateData decode(Bytes bytes);

  bool operator==(const PrivateData&) const = default;
};

}  // namespace rpcrdma::wire
