// Finds the versions of a program as rpcinfo does: a server that is asked for one that it lacks
// names its lowest and its highest, and each of those is then asked for.
#pragma once

#include <algorithm>
#include <vector>

#include "diagnosis.hpp"

namespace rpcrdma::rpcping {

class VersionSearch {
 public:
  [[nodiscard]] bool is_over() const { return left_.empty(); }
  [[nodiscard]] std::uint32_t question() const { return left_.back(); }
  /// In rising order. Once the search is over, none means that the server takes any.
  [[nodiscard]] const std::vector<std::uint32_t>& served() const { return served_; }

  void hear_success() {
    if (has_range_) {
      served_.push_back(question());
    }
    left_.pop_back();
  }

  /// Returns false if it leaves no hope of any version.
  bool hear(const Refusal& refusal) {
    left_.pop_back();
    if (!has_range_ && refusal.stat == AcceptStat::prog_mismatch) {
      has_range_ = true;
      left_.clear();
      for (std::int64_t version = refusal.highest_version;
           version >= refusal.lowest_version && left_.size() < most; --version) {
        left_.push_back(static_cast<std::uint32_t>(version));
      }
    }
    return has_range_ && !(left_.empty() && served_.empty());
  }

 private:
  static constexpr std::size_t most = 16;

  std::vector<std::uint32_t> left_{UINT32_MAX, 0};
  std::vector<std::uint32_t> served_;
  bool has_range_ = false;
};

}  // namespace rpcrdma::rpcping
