// How a relay tells that two calls may be one call and its resend.
#pragma once

#include <rpcrdma/transport.h>

#include <array>
#include <compare>

#include "base/address.hpp"
#include "base/types.hpp"

namespace rpcrdma::relay {

/// What stays the same when a client reconnects. Calls of different origins never match.
struct Origin {
  Origin() = default;
  explicit Origin(const rpcrdma_info& accepted);

  auto operator<=>(const Origin&) const = default;

  /// The client's identity, which is a secret, or its address if it sent none.
  std::array<std::uint8_t, 16> name{};
  /// A client chooses its identity, and must not pass for an address that way.
  bool is_identity = false;
};

struct CallKey {
  /// For RPCSEC_GSS only the fields up to `procedure` are set, because all else may differ.
  static CallKey of(const Origin& origin, const rpcrdma_request& request, rpcrdma_resend kind);

  auto operator<=>(const CallKey&) const = default;

  Xid xid{};
  Origin origin;
  std::uint32_t program = 0;
  std::uint32_t version = 0;
  std::uint32_t procedure = 0;

  bool is_gss = false;
  std::uint32_t flavor = 0;
  /// The uid and gid of AUTH_SYS, or a digest of another flavour's credential.
  std::uint64_t user = 0;
  std::array<std::uint64_t, 2> arguments_digest{};
};

}  // namespace rpcrdma::relay
