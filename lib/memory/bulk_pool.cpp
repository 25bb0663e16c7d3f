#include "memory/bulk_pool.hpp"

#include <algorithm>

namespace rpcrdma::memory {
namespace {

/// Eight sizes to each doubling: blocks are found again, and little is locked in vain.
std::size_t capacity_for(std::size_t size) {
  constexpr std::size_t page = 4 * kib;
  return round_up(std::max(size, page), std::max(page, std::bit_floor(size) / 8));
}

}  // namespace

Block BulkPool::get(std::size_t size) {
  constexpr std::size_t max_idle = 256;
  const std::size_t capacity = capacity_for(size);
  const auto fit = std::ranges::find_if(idle_, [capacity](const Memory& memory) {
    return memory.bytes().size() >= capacity && memory.bytes().size() <= 2 * capacity;
  });
  if (fit != idle_.end()) {
    busy_.splice(busy_.begin(), idle_, fit);
  } else {
    if (idle_.size() > max_idle) {
      idle_.pop_back();
    }
    busy_.emplace_front(*this, capacity);
    busy_.front().place_ = busy_.begin();
  }
  return Block(&busy_.front());
}

void BulkPool::put(Memory& memory) noexcept {
  memory.used_lately_ = true;
  idle_.splice(idle_.begin(), busy_, memory.place_);
}

void BulkPool::trim() {
  idle_.remove_if([](Memory& memory) { return !std::exchange(memory.used_lately_, false); });
}

}  // namespace rpcrdma::memory
