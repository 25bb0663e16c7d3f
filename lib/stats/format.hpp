// The file in which a process keeps its figures, and which rpcrdma-stat reads.
//
// It is a memfd, made of records of one size in the host's byte order. The first describes the
// process. A record keeps its kind for good, and its counters are never reset: a connection that
// takes over a record notes where they stood. So the sums over all records include what has ended,
// and never fall, at whatever moment the process is read or stopped.
#pragma once

#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/counters.hpp"
#include "base/types.hpp"

namespace rpcrdma::stats {

inline constexpr const char* file_name = "rpcrdma-stat";
inline constexpr std::array<char, 8> magic{'r', 'p', 'c', 'r', 'd', 'm', 'a', '\n'};
/// Any change to a record, or to Counters, needs a new number.
inline constexpr std::uint32_t format_version = 1;
inline constexpr std::size_t record_size = 1024;
inline constexpr std::size_t max_file_size = std::size_t{1} << 28;

enum class Kind : std::uint32_t { blank, process, listener, connection, procedures };

struct Head {
  Kind kind;
  /// Odd while anything but a number is being changed, and different afterwards.
  std::uint32_t revision;
};

/// It ends at its first zero, or with the array.
template <std::size_t size>
using Text = std::array<char, size>;

/// Also holds a sockaddr_in. All zeroes for none.
using SocketAddress = sockaddr_in6;

// Records are not constructed: they begin as the zeroes of a new page.
// NOLINTBEGIN(*-member-init)

struct LastError {
  Time time;
  Text<240> text;
};

/// Why a peer was turned away.
enum class Refusal : std::uint8_t {
  allow,
  max_connections,
  max_connections_per_address,
  descriptors,
  locked_memory,
  handshake,
  program,
};
inline constexpr std::array refusal_names{
    "allow",     "max_connections", "max_connections_per_address", "descriptors", "locked_memory",
    "handshake", "program"};

struct ProcessRecord {
  static constexpr Kind kind = Kind::process;

  Head head;
  std::array<char, 8> magic;
  std::uint32_t format_version;
  /// As the process knows itself. A child has its parent's file until fork() has returned.
  std::int32_t pid;
  /// When the counting began.
  Time since;
  /// More than the file's size if that could not grow.
  std::uint64_t wanted_size;
  /// Not 0 if it passes on the calls of others, and so has no buffers of its own to announce.
  std::uint64_t is_relay;
  std::array<std::uint64_t, refusal_names.size()> turned_away;
  /// Of the connections that have ended.
  SocketAddress last_error_peer;
  LastError last_error;
};

enum class State : std::uint8_t {
  unused,
  listening,
  connecting,
  established,
  draining,
  disconnected,
  closed,
};
inline constexpr std::array state_names{"unused",   "listening",    "connecting", "established",
                                        "draining", "disconnected", "closed"};

/// What listeners and connections have in common.
struct Description {
  State state;
  Role role;
  Text<6> fabric;
  /// When it entered that state.
  Time since;
  /// The option `process_memory`.
  std::uint64_t bulk_limit;
  SocketAddress local;
  SocketAddress peer;
  Text<64> device;
};

struct ListenerRecord {
  static constexpr Kind kind = Kind::listener;

  Head head;
  Description description;
};

/// The credits for a client's calls.
struct CreditFigures {
  std::uint32_t granted;
  /// What unanswered_calls() lacks of the credits in use. No steady pass changes it, so keeping
  /// that figure costs a call nothing.
  std::uint32_t correction;
};

struct ConnectionRecord {
  static constexpr Kind kind = Kind::connection;

  Head head;
  /// Of all connections that have had this record.
  Counters counters;
  CreditFigures credits;
  /// Not 0 while work waits for memory. `memory_waits` counts one such time once, however long.
  std::uint64_t is_short_of_memory;
  /// The share of those before the present one.
  Counters earlier;
  Description description;
  LastError last_error;
};

/// Those of the present connection.
inline Counters own_counters(const ConnectionRecord& record) {
  Counters own = record.counters;
  for (const auto& [name, counter] : counter_names) {
    own.*counter -= record.earlier.*counter;
  }
  return own;
}

inline std::uint32_t unanswered_calls(const Counters& counters, Role role) {
  return static_cast<std::uint32_t>(role == Role::client
                                        ? counters.calls_sent - counters.replies_received
                                        : counters.calls_received - counters.replies_sent);
}

/// In the middle of a pass, it may be off by the calls of that pass.
inline std::uint32_t credits_in_use(const ConnectionRecord& record) {
  const auto in_use = static_cast<std::int32_t>(
      unanswered_calls(record.counters, record.description.role) + record.credits.correction);
  return std::min<std::uint32_t>(std::max(in_use, 0), record.credits.granted);
}

/// Whether the process made the calls or answered them.
enum class Side : std::uint8_t { unused, sent, served };

struct ProcedureKey {
  std::uint32_t program;
  std::uint32_t version;
  std::uint32_t procedure;
  /// As binding::main_operation(), for a COMPOUND of NFSv4. Otherwise 0.
  std::uint16_t operation;
  Side side;
  /// Not 0 for the calls that have no row of their own.
  std::uint8_t is_other;

  auto operator<=>(const ProcedureKey&) const = default;
};

/// Of calls that have ended.
struct ProcedureFigures {
  std::uint64_t calls;
  std::uint64_t errors;
  std::uint64_t call_bytes;
  std::uint64_t reply_bytes;
  /// How many calls the two sums of time stand for.
  std::uint64_t timed_calls;
  /// Before a call was sent.
  std::uint64_t wait_ns;
  /// The round trip, or the time that the program took to answer.
  std::uint64_t answer_ns;
};

struct ProcedureRow {
  ProcedureKey key;
  ProcedureFigures figures;
};

/// Each loop has its own, so several rows may have one key.
struct ProceduresRecord {
  static constexpr Kind kind = Kind::procedures;

  Head head;
  std::array<ProcedureRow, (record_size - sizeof(Head)) / sizeof(ProcedureRow)> rows;
};

// NOLINTEND(*-member-init)

static_assert(sizeof(ConnectionRecord) == 992 && format_version == 1);

}  // namespace rpcrdma::stats
