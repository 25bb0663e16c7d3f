// The two RPC headers (RFC 5531, section 9) that a program without an XDR library needs most.
// Both have AUTH_NONE.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace rpcrdma {

/// The XDR of some unsigned integers.
template <typename... Words>
constexpr std::array<std::byte, 4 * sizeof...(Words)> xdr_words(Words... words) {
  std::array<std::byte, 4 * sizeof...(Words)> bytes{};
  std::size_t at = 0;
  for (const std::uint32_t word : {static_cast<std::uint32_t>(words)...}) {
    for (int shift = 24; shift >= 0; shift -= 8) {
      bytes[at++] = static_cast<std::byte>(word >> shift);
    }
  }
  return bytes;
}

/// The arguments follow it.
constexpr std::array<std::byte, 40> call_header(std::uint32_t xid, std::uint32_t program,
                                                std::uint32_t version, std::uint32_t procedure) {
  return xdr_words(xid, 0, 2, program, version, procedure, 0, 0, 0, 0);
}

enum class AcceptStat : std::uint32_t {
  success = 0,
  prog_unavail = 1,
  /// The lowest and the highest version follow.
  prog_mismatch = 2,
  proc_unavail = 3,
  garbage_args = 4,
  system_err = 5,
};

/// The results follow it.
constexpr std::array<std::byte, 24> reply_header(std::uint32_t xid,
                                                 AcceptStat stat = AcceptStat::success) {
  return xdr_words(xid, 1, 0, 0, 0, stat);
}

}  // namespace rpcrdma
