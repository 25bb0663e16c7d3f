#include "memory/bulk_pool.hpp"

#include <algorithm>

#include "base/page_size.hpp"

namespace rpcrdma::memory {
namespace {

/// Eight sizes to each doubling: blocks are found again, and little is locked in vain.
std::size_t capacity_for(std::size_t size) {
  const std::size_t page = page_size();
  return round_up(std::max(size, page), std::max(page, std::bit_floor(size) / 8));
}

/// Some processors copy several times slower if the target lies a few bytes past the source within
/// its page, and most other large buffers begin at the start of one, or just behind it. The
/// offset takes a further page, which only a large block can afford.
std::size_t offset_for(std::size_t capacity) {
  return capacity >= 16 * page_size() ? 2 * kib : 0;
}

}  // namespace

BulkPool::Memory::Memory(BulkPool& pool, std::size_t capacity, HugePages* huge)
    : rpcrdma_buffer{},
      pool_(pool),
      pages_(huge != nullptr ? Pages(offset_for(capacity) + capacity, *huge)
                             : Pages(offset_for(capacity) + capacity)),
      area_(pages_.bytes().subspan(offset_for(capacity), capacity)) {
  data = bytes().data();
  size = capacity;
}

bool BulkPool::could_keep(std::size_t size) const {
  return capacity_for(size) <= std::min(options_.connection_memory, options_.process_memory / 2);
}

HugePages* BulkPool::huge_pages_for(std::size_t capacity) {
  if (capacity < HugePages::size / 4 ||
      budget_.bulk() + HugePages::size > options_.process_memory / 2) {
    return nullptr;
  }
  huge_slack_ = Charge(budget_.slack, HugePages::size);
  return &huge_;
}

void BulkPool::release_huge_pages() {
  huge_.release();
  huge_slack_ = {};
}

std::list<BulkPool::Memory>::iterator BulkPool::find_idle(std::size_t least, std::size_t most,
                                                          Caller caller) {
  auto found = idle_.end();
  for (auto each = idle_.begin(); each != idle_.end(); ++each) {
    if (each->size < least || each->size > most) {
      continue;
    }
    if (each->caller_ == caller) {
      return each;
    }
    if (each->caller_ != Caller::none && caller != Caller::none) {
      found = each;
    }
  }
  return found;
}

[[gnu::noinline]] Block BulkPool::get(std::size_t size, Caller caller) {
  const std::size_t capacity = capacity_for(size);
  const bool is_over_limit = budget_.bulk() > options_.process_memory;
  const auto fit = find_idle(capacity, is_over_limit ? capacity : 2 * capacity, caller);
  if (fit != idle_.end()) {
    if (fit->caller_ != caller) {
      std::ranges::fill(fit->bytes(), std::byte{});
    }
    idle_bytes_ -= fit->size;
    busy_.splice(busy_.begin(), idle_, fit);
  } else {
    busy_.emplace_front(*this, capacity, huge_pages_for(capacity));
    busy_.front().place_ = busy_.begin();
  }
  Memory& memory = busy_.front();
  memory.caller_ = caller;
  memory.unclaimed_ = Charge(budget_.slack, memory.size - size);
  busy_bytes_ += memory.size;
  while (is_over_limit && !idle_.empty()) {
    free_oldest();
  }
  return Block(&memory);
}

[[gnu::noinline]] void BulkPool::put(Memory& memory) noexcept {
  constexpr std::size_t max_idle = 256;
  memory.size = memory.bytes().size();  // a user has had it
  memory.used_lately_ = true;
  busy_bytes_ -= memory.size;
  if (memory.is_retired_) {
    busy_.erase(memory.place_);
    release_huge_pages();
    return;
  }
  memory.unclaimed_ = Charge(budget_.idle, memory.size);
  idle_bytes_ += memory.size;
  idle_.splice(idle_.begin(), busy_, memory.place_);
  // Any call may offer `reply_size`, and registering that much each time can take seconds.
  const std::size_t most = std::max(options_.connection_memory, capacity_for(options_.reply_size));
  while (!idle_.empty() &&
         (idle_.size() > max_idle ||
          idle_bytes_ > (idle_.size() == 1 ? most : options_.connection_memory) ||
          budget_.idle > options_.process_memory / 2 || budget_.has_claim_waiters())) {
    free_oldest();
  }
}

void BulkPool::free_oldest() {
  idle_bytes_ -= idle_.back().size;
  idle_.pop_back();
  release_huge_pages();  // a pool that shrinks has no use for more
  budget_.wake_waiters();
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
