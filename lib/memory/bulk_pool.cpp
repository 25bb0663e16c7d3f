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

[[gnu::noinline]] Block BulkPool::get(std::size_t size) {
  const std::size_t capacity = capacity_for(size);
  const auto fit = std::ranges::find_if(idle_, [capacity](const Memory& memory) {
    return memory.bytes().size() >= capacity && memory.bytes().size() <= 2 * capacity;
  });
  if (fit != idle_.end()) {
    fit->idle_ = {};
    idle_bytes_ -= fit->size;
    busy_.splice(busy_.begin(), idle_, fit);
  } else {
    busy_.emplace_front(*this, capacity);
    busy_.front().place_ = busy_.begin();
  }
  busy_bytes_ += busy_.front().size;
  return Block(&busy_.front());
}

[[gnu::noinline]] void BulkPool::put(Memory& memory) noexcept {
  constexpr std::size_t max_idle = 256;
  memory.size = memory.bytes().size();  // a user has had it
  memory.used_lately_ = true;
  memory.idle_ = Charge(budget_.idle, memory.size);
  busy_bytes_ -= memory.size;
  idle_bytes_ += memory.size;
  idle_.splice(idle_.begin(), busy_, memory.place_);
  while (!idle_.empty() && (idle_.size() > max_idle || idle_bytes_ > options_.connection_memory ||
                            budget_.idle > options_.process_memory / 2)) {
    free_oldest();
  }
}

void BulkPool::free_oldest() {
  idle_bytes_ -= idle_.back().size;
  idle_.pop_back();
}

void BulkPool::trim() {
  while (!idle_.empty() && !idle_.back().used_lately_) {
    free_oldest();
  }
  for (Memory& memory : idle_) {
    memory.used_lately_ = false;
  }
}

}  // namespace rpcrdma::memory
