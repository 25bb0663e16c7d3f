// The two RPC headers (RFC 5531, section 9) that a program without an XDR library needs most.
// Both have AUTH_NONE.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <rpcrdma/detail/language.hpp>

namespace rpcrdma {

/// The XDR of some unsigned integers.
template <typename... Words>
constexpr std::array<std::byte, 4 * sizeof...(Words)> xdr_words(Words... words) {
  const auto big_endian = [](std::uint32_t word) {
    return std::endian::native == std::endian::big ? word : __builtin_bswap32(word);
  };
  return std::bit_cast<std::array<std::byte, 4 * sizeof...(Words)>>(
      std::array{big_endian(static_cast<std::uint32_t>(words))...});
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
