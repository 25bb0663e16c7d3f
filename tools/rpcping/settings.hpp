#pragma once

#include <optional>
#include <string>

#include "base/types.hpp"

namespace rpcrdma::rpcping {

/// The values are the procedure numbers of the listener's own program.
enum class Op : std::uint32_t { null = 0, read = 1, write = 2, echo = 3 };

enum class Exit : int { answered = 0, unanswered = 1, usage = 2 };

struct Settings {
  bool listen = false;
  std::string address;
  std::string options;
  std::uint32_t program = 0;
  std::uint32_t version = 0;
  Op op = Op::null;
  std::size_t size = 0;
  unsigned depth = 1;
  std::optional<std::uint64_t> count;
  std::optional<Duration> duration;
  Duration interval{};
  Duration timeout{};
  bool verify = false;
  bool quiet = false;
  bool json = false;
};

Exit ping(const Settings& settings);
Exit listen(const Settings& settings);

}  // namespace rpcrdma::rpcping
