#pragma once

#include <syslog.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/types.hpp"
#include "support/table.hpp"

namespace rpcrdma::test {

/// Keeps the library's log.
struct Lines : Immovable {
  explicit Lines(int priority) {
    ops().set_log(
        priority,
        [](void* lines, int, const char* line) {
          static_cast<Lines*>(lines)->all.emplace_back(line);
        },
        this);
  }
  ~Lines() { ops().set_log(0, nullptr, nullptr); }

  [[nodiscard]] std::ptrdiff_t saying(std::string_view part) const {
    return std::ranges::count_if(
        all, [part](const std::string& line) { return line.find(part) != std::string::npos; });
  }

  std::vector<std::string> all;
};

}  // namespace rpcrdma::test
