// Numbers that must not be mistaken for one another.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace rpcrdma {

enum class Xid : std::uint32_t {};

/// Names memory to the peer: an R_key or an STag (RFC 8166, section 3.4.3).
enum class Handle : std::uint32_t {};

/// Names registered memory to our own device.
enum class LocalKey : std::uint32_t {};

/// A length on the wire. It has no arithmetic, so that sums are never done in 32 bits.
enum class Length : std::uint32_t {};

constexpr std::size_t to_size(Length length) {
  return static_cast<std::size_t>(length);
}

/// Sizes are within `max_message` by the time they get here.
constexpr Length to_length(std::size_t size) {
  return static_cast<Length>(size);
}

template <typename Enum>
constexpr auto raw(Enum value) {
  return static_cast<std::underlying_type_t<Enum>>(value);
}

/// An RDMA segment: a run of memory at the end that advertised it.
struct Segment {
  Handle handle{};
  Length length{};
  std::uint64_t offset = 0;

  bool operator==(const Segment&) const = default;
};

/// The client opened the connection and the server accepted it. Either may call the other.
enum class Role : std::uint8_t { client, server };

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::steady_clock::time_point;
inline constexpr Time never = Time::max();

/// A base for objects that others point to.
class Immovable {
 public:
  Immovable(const Immovable&) = delete;
  Immovable(Immovable&&) = delete;
  Immovable& operator=(const Immovable&) = delete;
  Immovable& operator=(Immovable&&) = delete;

 protected:
  Immovable() = default;
  ~Immovable() = default;
};

}  // namespace rpcrdma
