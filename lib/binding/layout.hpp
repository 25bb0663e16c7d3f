// The language in which bindings describe XDR, as far as a transport cares.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace rpcrdma::binding {

inline constexpr std::uint32_t unbounded = UINT32_MAX;

struct Field;
using Layout = std::vector<Field>;

struct Field {  // NOLINT(misc-no-recursion): copying one copies those inside
  enum class Kind : std::uint8_t {
    fixed,
    opaque,
    bulk,
    count,
    mask,
    status,
    choice,
    closed_choice,
    arm,
    array,
    list,
    rest,
    listing,
    may_outgrow,
    no_write_chunk,
  };

  Kind kind;
  std::uint32_t value = 0;
  Layout inner{};
};

/// Fields of fixed length.
inline Field fixed(std::uint32_t size) {
  return {Field::Kind::fixed, size};
}

/// A counted opaque or string. A maximum matters only in results, where it bounds the reply.
inline Field opaque(std::uint32_t max = unbounded) {
  return {Field::Kind::opaque, max};
}

/// One that is DDP-eligible. As a result it is also bounded by the arguments' count().
inline Field bulk(std::uint32_t max = unbounded) {
  return {Field::Kind::bulk, max};
}

/// In arguments: how much the results may hold.
inline Field count() {
  return {Field::Kind::count};
}

/// In arguments: a bitmap that does the same. Bit n asks for the nth of `fields`.
inline Field mask(Layout fields) {
  return {Field::Kind::mask, 0, std::move(fields)};
}

/// Unless it is zero, nothing of interest follows, and no more than if it were.
inline Field status() {
  return {Field::Kind::status};
}

inline Field arm(std::uint32_t discriminant, Layout fields = {}) {
  return {Field::Kind::arm, discriminant, std::move(fields)};
}

/// A union of arm()s; those not listed are void.
inline Field choice(Layout arms) {
  return {Field::Kind::choice, 0, std::move(arms)};
}

/// A union without a default arm. One that is not listed is an extension, and ends the walk.
inline Field closed_choice(Layout arms) {
  return {Field::Kind::closed_choice, 0, std::move(arms)};
}

inline Field optional(Layout fields) {
  return choice({arm(1, std::move(fields))});
}

/// A counted array. Its elements may not be empty.
inline Field array(Layout element, std::uint32_t max = unbounded) {
  return {Field::Kind::array, max, std::move(element)};
}

/// A linked list.
inline Field list(Layout element) {
  return {Field::Kind::list, 0, std::move(element)};
}

/// All that remains of the message.
inline Field rest(std::uint32_t max) {
  return {Field::Kind::rest, max};
}

/// `fields`, or else all that remains, bounded by the arguments' count() and `overhead`.
inline Field listing(std::uint32_t overhead, Layout fields = {}) {
  return {Field::Kind::listing, overhead, std::move(fields)};
}

/// How far results may go beyond their bound.
enum class Excess : std::uint8_t {
  none,
  /// Any way, but the call may be made again with more room (RFC 8267, section 3.1).
  retry,
  unknown,
};

/// These two take up no bytes; they say something of the results that they stand in.
inline Field may_outgrow(Excess excess) {
  return {Field::Kind::may_outgrow, static_cast<std::uint32_t>(excess)};
}

inline Field no_write_chunk() {
  return {Field::Kind::no_write_chunk};
}

enum class Resend : std::uint8_t {
  unsafe,
  safe,
  /// It may run twice, but it changes data: the original must not land after the resend.
  rewrites,
  /// An operation that keeps its whole COMPOUND from running twice.
  guarded,
};

struct Procedure {  // NOLINT(misc-no-recursion)
  std::uint32_t number;
  /// A procedure's may stop after the last bulk() or count(); an operation's may not.
  Layout arguments;
  Layout results;
  Resend resend;
  /// If there are any, this is NFSv4's COMPOUND, and they stand for the three fields above.
  std::vector<Procedure> operations{};

  /// False if all of its calls have the same Shape.
  [[nodiscard]] bool depends_on_arguments() const {
    return !arguments.empty() || !operations.empty();
  }
};

/// `procedures` are in order of their numbers. Null if it is not among them.
const Procedure* find_procedure(const std::vector<Procedure>& procedures, std::uint32_t number);

struct Program {
  std::uint32_t number;
  std::uint32_t version;
  std::vector<Procedure> procedures;
};

}  // namespace rpcrdma::binding
