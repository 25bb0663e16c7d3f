#pragma once

#include "process.hpp"

namespace rpcrdma::stat_tool {

struct Hint {
  /// For programs.
  const char* cause;
  /// One line of printable text, with the remedy.
  std::string text;
};

/// The causes that the figures point to. `counters` are the process's, or those of an interval.
std::vector<Hint> find_hints(const Process& process, const Counters& counters);

}  // namespace rpcrdma::stat_tool
