#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.hpp"
#include "base/types.hpp"

namespace rpcrdma {

enum class FabricChoice : std::uint8_t { automatic, verbs, iwarp, all };
enum class Policy : std::uint8_t { automatic, on, off };
enum class Extensions : std::uint8_t { anonymous, on, off };
enum class LogLevel : std::uint8_t { off, error, info, debug };

/// How many connections one client may have.
inline constexpr std::size_t max_paths = 16;

/// The table in options.cpp gives each field's key, default and meaning.
struct Options {
  FabricChoice fabric{};
  std::uint16_t port{};
  /// Hosts joined by `+`, which resolve() takes; empty for any.
  std::string bind;
  std::vector<HostPort> addresses;
  std::vector<Network> allow;
  /// Empty for `default`.
  std::optional<std::uint8_t> traffic_class;
  Duration connect_timeout{};
  std::uint32_t credits{};
  std::uint32_t callback_credits{};
  std::uint32_t nconnect{};
  std::size_t inline_size{};
  bool private_data{};
  Extensions extensions{};
  std::size_t max_message{};
  /// The room for a bulk result that nothing bounds: `max_message` if that was given, else 16 MiB.
  /// A call to another implementation claims and locks all of it, however short its result is.
  std::size_t unbounded_result{};
  std::size_t reply_size{};
  /// Empty for `auto`.
  std::optional<std::chrono::microseconds> spin_us;
  bool crc{};
  Policy bounce{};
  Policy invalidate{};
  Policy retransmit{};
  LogLevel log{};
  bool stats{};

  std::size_t max_connections{};
  std::size_t max_connections_per_address{};
  std::size_t max_connections_by_nofile{};
  std::size_t max_chunks{};
  std::size_t max_segments{};
  std::size_t connection_memory{};
  std::size_t process_memory{};
  Duration stall_timeout{};
  Duration reconnect_timeout{};
  Duration probe_interval{};
  Duration drain_timeout{};

  // For libtirpc programs. An empty list means every program.
  std::vector<std::uint32_t> programs;
  bool fallback{};
  bool rpcbind{};
  std::uint16_t tcp_port{};

  // For the relay.
  Duration reply_timeout{};
  bool resvport{};
  bool insecure{};
  bool proxy{};
  bool required{};
  std::uint32_t threads{};

  /// The keys that the user has named. They point into the table.
  std::vector<std::string_view> given;

  [[nodiscard]] bool was_given(std::string_view key) const;

  /// The defaults, then `text`. Throws Failure.
  static Options parse(std::string_view text);
  /// The same, with RPCRDMA_OPTIONS between the two.
  static Options with_environment(std::string_view text);
};

struct OptionHelp {
  std::string_view key;
  std::string values;
  std::string_view preset;
  std::string_view meaning;
};

std::vector<OptionHelp> option_help();

}  // namespace rpcrdma
