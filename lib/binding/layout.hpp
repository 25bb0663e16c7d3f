// The language in which bindings describe XDR, as far as a transport cares.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace rpcrdma::binding {

inline constexpr std::uint32_t unbounded = UINT32_MAX;

struct Field;
using Layout = std::vector<Field>;

struct Field {
  enum class Kind : std::uint8_t { fixed, opaque, bulk, count, status, choice, arm, rest, listing };

  Kind kind;
  std::uint32_t value = 0;
  Layout inner;
};

/// Fields of fixed length.
inline Field fixed(std::uint32_t size) {
  return {Field::Kind::fixed, size, {}};
}

/// A counted opaque or string.
inline Field opaque(std::uint32_t max) {
  return {Field::Kind::opaque, max, {}};
}

/// One that is DDP-eligible. As a result it is also bounded by the arguments' count().
inline Field bulk(std::uint32_t max = unbounded) {
  return {Field::Kind::bulk, max, {}};
}

/// In arguments: how much the results may hold.
inline Field count() {
  return {Field::Kind::count, 0, {}};
}

/// Unless it is zero, nothing of interest follows, and no more than if it were.
inline Field status() {
  return {Field::Kind::status, 0, {}};
}

inline Field arm(std::uint32_t discriminant, Layout fields) {
  return {Field::Kind::arm, discriminant, std::move(fields)};
}

/// A union of arm()s; those not listed are void.
inline Field choice(Layout arms) {
  return {Field::Kind::choice, 0, std::move(arms)};
}

inline Field optional(Layout fields) {
  return choice({arm(1, std::move(fields))});
}

/// All that remains of the message.
inline Field rest(std::uint32_t max) {
  return {Field::Kind::rest, max, {}};
}

/// The same, bounded by the arguments' count() and `overhead`.
inline Field listing(std::uint32_t overhead) {
  return {Field::Kind::listing, overhead, {}};
}

enum class Resend : bool { unsafe, safe };

struct Procedure {
  std::uint32_t number;
  /// May stop after the last bulk() or count().
  Layout arguments;
  Layout results;
  Resend resend;
};

struct Program {
  std::uint32_t number;
  std::uint32_t version;
  /// In order of their numbers.
  std::vector<Procedure> procedures;
};

}  // namespace rpcrdma::binding
