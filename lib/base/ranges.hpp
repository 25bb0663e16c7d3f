#pragma once

#include <map>

#include "base/bytes.hpp"

namespace rpcrdma {

/// Ranges of memory that do not overlap.
class Ranges {
 public:
  /// False if it overlaps one that is there.
  bool add(MutableBytes range) {
    const auto after = by_start_.lower_bound(address_of(range) + range.size());
    if (after != by_start_.begin() &&
        std::prev(after)->first + std::prev(after)->second.size() > address_of(range)) {
      return false;
    }
    return by_start_.emplace(address_of(range), range).second;
  }

  /// False if none starts there.
  bool remove(std::uintptr_t start) { return by_start_.erase(start) != 0; }

  /// The one that holds all of `bytes`; empty if none does.
  [[nodiscard]] MutableBytes holding(Bytes bytes) const {
    const auto after = by_start_.upper_bound(address_of(bytes));
    const MutableBytes range =
        after != by_start_.begin() ? std::prev(after)->second : MutableBytes();
    return contains(range, bytes) ? range : MutableBytes();
  }

 private:
  std::map<std::uintptr_t, MutableBytes> by_start_;
};

}  // namespace rpcrdma
