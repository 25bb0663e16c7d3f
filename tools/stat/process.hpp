// What is known of one process at one moment. Its texts are as the process gave them, and its
// numbers may be anything.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/address.hpp"
#include "stats/format.hpp"

namespace rpcrdma::stat_tool {

struct LastError {
  Duration age;
  std::string text;
};

struct Listener {
  stats::State state{};
  std::string fabric;
  Duration age{};
  std::optional<Address> local;
};

struct Connection : Listener {
  Role role{};
  std::optional<Address> peer;
  std::string device;
  std::uint64_t credits_in_use = 0;
  std::uint64_t credits_granted = 0;
  bool waits_for_memory = false;
  Counters counters;
  std::optional<LastError> last_error;
};

struct Procedure {
  stats::Side side;
  std::string program;
  std::uint32_t version;
  std::string name;

  auto operator<=>(const Procedure&) const = default;
};

struct Memory {
  std::uint64_t bytes = 0;
  /// Empty if none applies.
  std::optional<std::uint64_t> limit;
};

struct Process {
  int pid = 0;
  std::string command;
  bool is_stopped = false;
  bool is_relay = false;
  /// When it began to count, which tells it from an earlier process with its ID.
  Time since;
  Time read_at;

  Memory locked;
  Memory bulk;
  Counters counters;
  std::array<std::uint64_t, stats::refusal_names.size()> turned_away{};
  std::vector<Listener> listeners;
  std::vector<Connection> connections;
  std::map<Procedure, stats::ProcedureFigures> procedures;
  /// Of the connections that have ended.
  std::optional<LastError> last_error;
  std::optional<Address> last_error_peer;
  /// Why some of its figures are missing, if they are.
  std::string flaw;
};

/// What a process has done between two readings.
struct Activity {
  Activity(const Process& before, const Process& now);

  double seconds;
  Counters counters;
  /// Only those that were called.
  std::map<Procedure, stats::ProcedureFigures> procedures;
};

/// Whether a counter says how things stand, and so may fall.
constexpr bool is_level(Counter counter) {
  return counter == &Counters::pool_bytes || counter == &Counters::pool_busy_bytes;
}

inline constexpr std::array figure_fields{
    &stats::ProcedureFigures::calls,       &stats::ProcedureFigures::errors,
    &stats::ProcedureFigures::call_bytes,  &stats::ProcedureFigures::reply_bytes,
    &stats::ProcedureFigures::timed_calls, &stats::ProcedureFigures::wait_ns,
    &stats::ProcedureFigures::answer_ns};

constexpr const char* name_of(Role role) {
  return role == Role::client ? "client" : "server";
}

constexpr const char* name_of(stats::Side side) {
  return side == stats::Side::sent ? "sent" : "served";
}

constexpr const char* name_of(stats::State state) {
  return stats::state_names.at(raw(state));
}

inline double in_seconds(Duration time) {
  return std::chrono::duration<double>(time).count();
}

}  // namespace rpcrdma::stat_tool
