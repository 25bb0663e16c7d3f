#pragma once

#include <atomic>
#include <memory>

#include "base/types.hpp"

namespace rpcrdma::relay {

/// Counts something that all threads together may have only so many of.
class Slots : Immovable {
  struct GiveBack {
    void operator()(Slots* slots) const { slots->taken_ -= count; }
    std::size_t count;
  };

 public:
  using Slot = std::unique_ptr<Slots, GiveBack>;

  /// Null if more than `limit` would then be taken.
  Slot take(std::size_t count, std::size_t limit) {
    Slot slot(this, {count});
    if (taken_.fetch_add(count) + count > limit) {
      slot.reset();
    }
    return slot;
  }

 private:
  std::atomic<std::size_t> taken_ = 0;
};

}  // namespace rpcrdma::relay
