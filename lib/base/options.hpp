#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/address.hpp"
#include "base/types.hpp"

namespace rpcrdma {

enum class FabricChoice : std::uint8_t { automatic, verbs, iwarp, all };
enum class Policy : std::uint8_t { automatic, on, off };
enum class LogLevel : std::uint8_t { off, error, info, debug };

/// The table in options.cpp gives each field's key, default and meaning.
struct Options {
  FabricChoice fabric{};
  std::uint16_t port{};
  std::string bind;
  std::vector<Network> allow;
  Duration connect_timeout{};
  std::uint32_t credits{};
  std::uint32_t callback_credits{};
  std::size_t inline_size{};
  bool private_data{};
  std::size_t max_message{};
  std::size_t reply_size{};
  std::uint32_t spin_us{};
  bool crc{};
  Policy bounce{};
  Policy invalidate{};
  Policy retransmit{};
  LogLevel log{};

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
