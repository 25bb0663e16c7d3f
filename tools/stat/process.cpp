#include "process.hpp"

#include <algorithm>

namespace rpcrdma::stat_tool {
namespace {

std::uint64_t growth(std::uint64_t before, std::uint64_t now) {
  return now - std::min(before, now);
}

}  // namespace

Activity::Activity(const Process& before, const Process& now)
    : seconds(in_seconds(now.read_at - before.read_at)) {
  for (const auto& [name, counter] : counter_names) {
    counters.*counter = growth(before.counters.*counter, now.counters.*counter);
  }
  for (auto [procedure, figures] : now.procedures) {
    if (const auto old = before.procedures.find(procedure); old != before.procedures.end()) {
      for (const auto field : figure_fields) {
        figures.*field = growth(old->second.*field, figures.*field);
      }
    }
    if (figures.calls != 0) {
      procedures.emplace(procedure, figures);
    }
  }
}

}  // namespace rpcrdma::stat_tool
