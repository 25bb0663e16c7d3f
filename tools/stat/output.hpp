// The three forms of the output. Each escapes the texts of other processes in its own way.
#pragma once

#include <span>

#include "hints.hpp"

namespace rpcrdma::stat_tool {

struct Report {
  Process process;
  /// With -i.
  std::optional<Activity> activity{};
  std::vector<Hint> hints{};
};

std::string as_text(std::span<const Report> reports);
std::string as_json(std::span<const Report> reports);
std::string as_prometheus(std::span<const Report> reports);

/// Nothing if no call was timed.
inline std::optional<double> mean_seconds(std::uint64_t sum_ns, std::uint64_t calls) {
  return calls != 0 ? std::optional(static_cast<double>(sum_ns) / 1e9 / static_cast<double>(calls))
                    : std::nullopt;
}

inline double per_second(std::uint64_t count, const Activity& activity) {
  return static_cast<double>(count) / activity.seconds;
}

}  // namespace rpcrdma::stat_tool
