// Views of memory, and the byte order of the wire.
#pragma once

#include <sys/uio.h>

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace rpcrdma {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;

constexpr std::size_t round_up(std::size_t size, std::size_t unit) {
  return (size + unit - 1) / unit * unit;
}

/// XDR works in units of four bytes (RFC 4506, section 3).
inline constexpr std::size_t word_size = 4;

constexpr std::size_t padded(std::size_t size) {
  return round_up(size, word_size);
}

/// The zeroes that follow an item of `size` bytes.
inline Bytes padding_for(std::size_t size) {
  static constexpr std::array<std::byte, word_size> zeroes{};
  return Bytes(zeroes).first(padded(size) - size);
}

template <std::unsigned_integral T>
constexpr T big_endian(T value) {
  if constexpr (std::endian::native == std::endian::big || sizeof(T) == 1) {
    return value;
  } else if constexpr (sizeof(T) == 2) {
    return __builtin_bswap16(value);
  } else if constexpr (sizeof(T) == 4) {
    return __builtin_bswap32(value);
  } else {
    return __builtin_bswap64(value);
  }
}

/// The caller has checked that the field is within `from`.
template <std::unsigned_integral T>
T load(Bytes from, std::size_t offset = 0) {
  T value{};
  std::memcpy(&value, from.subspan(offset, sizeof value).data(), sizeof value);
  return big_endian(value);
}

template <std::unsigned_integral T>
void store(MutableBytes into, std::size_t offset, T value) {
  value = big_endian(value);
  std::memcpy(into.subspan(offset, sizeof value).data(), &value, sizeof value);
}

/// Returns the part of `into` that is left.
inline MutableBytes copy(Bytes from, MutableBytes into) {
  if (!from.empty()) {
    std::memcpy(into.first(from.size()).data(), from.data(), from.size());
  }
  return into.subspan(from.size());
}

/// std::ranges::equal goes byte by byte.
inline bool same(Bytes a, Bytes b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

inline std::uintptr_t address_of(Bytes bytes) {
  return reinterpret_cast<std::uintptr_t>(bytes.data());
}

inline bool contains(Bytes outer, Bytes inner) {
  return address_of(inner) >= address_of(outer) && inner.size() <= outer.size() &&
         address_of(inner) - address_of(outer) <= outer.size() - inner.size();
}

/// For interfaces that use one type for sources and sinks alike.
inline MutableBytes writable(Bytes bytes) {
  return {const_cast<std::byte*>(bytes.data()), bytes.size()};  // NOLINT(*-const-cast)
}

/// Memory that takes the place of other memory of the same size.
struct Move {
  Bytes from;
  MutableBytes to;

  /// Where `part` is now. What is no part of `from` has not moved.
  [[nodiscard]] MutableBytes operator()(Bytes part) const {
    return !part.empty() && contains(from, part)
               ? to.subspan(address_of(part) - address_of(from), part.size())
               : writable(part);
  }
};

inline iovec to_iovec(Bytes bytes) {
  return {writable(bytes).data(), bytes.size()};
}

inline MutableBytes to_bytes(const iovec& piece) {
  return {static_cast<std::byte*>(piece.iov_base), piece.iov_len};
}

}  // namespace rpcrdma
