#pragma once

#include <atomic>
#include <memory>

#include "base/types.hpp"

namespace rpcrdma::relay {

/// Counts something that all threads together may have only so many of.
class Places : Immovable {
  struct GiveBack {
    void operator()(Places* places) const { places->taken_ -= count; }
    std::size_t count;
  };

 public:
  using Place = std::unique_ptr<Places, GiveBack>;

  /// Null if more than `limit` would then be taken.
  Place take(std::size_t count, std::size_t limit) {
    Place place(this, {count});
    if (taken_.fetch_add(count) + count > limit) {
      place.reset();
    }
    return place;
  }

 private:
  std::atomic<std::size_t> taken_ = 0;
};

}  // namespace rpcrdma::relay
