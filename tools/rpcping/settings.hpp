#pragma once

#include <optional>
#include <string>

#include "base/options.hpp"

namespace rpcrdma::rpcping {

/// The values are the procedure numbers of the listener's own program.
enum class Op : std::uint32_t { null = 0, read = 1, write = 2, echo = 3, tcp_port = 4 };

enum class Exit : int { answered = 0, unanswered = 1, usage = 2 };

inline constexpr std::uint32_t nfs_program = 100003;
/// A run of more calls than this is long: it has a histogram, and at full speed no line for each.
inline constexpr std::uint64_t few_calls = 100;

struct Settings {
  [[nodiscard]] bool reads() const { return op == Op::read || op == Op::echo; }
  [[nodiscard]] bool writes() const { return op == Op::write || op == Op::echo; }
  [[nodiscard]] std::size_t bytes_per_call() const {
    return (reads() ? size : 0) + (writes() ? size : 0);
  }
  [[nodiscard]] bool talks() const { return !quiet && !json; }

  std::string address;
  int family = AF_UNSPEC;
  /// As the library takes them, and as it reads them.
  std::string option_text;
  Options options;
  std::uint32_t program = 0;
  /// Without one, the highest that is served.
  std::optional<std::uint32_t> version;
  Op op = Op::null;
  /// Of a sweep, the largest.
  std::size_t size = 0;
  unsigned depth = 1;
  std::optional<std::uint64_t> count;
  std::optional<Duration> duration;
  Duration interval{};
  Duration timeout{};
  /// Where a listener offers plain TCP.
  std::optional<std::uint16_t> tcp_port;
  bool verify = false;
  bool quiet = false;
  bool json = false;
};

Exit ping(const Settings& settings);
Exit sweep(const Settings& settings);
Exit listen(const Settings& settings);

}  // namespace rpcrdma::rpcping
