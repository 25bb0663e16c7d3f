#include "memory/quota.hpp"

namespace rpcrdma::memory {

bool Quota::take(std::size_t size, std::size_t reusable, Claim& claim) {
  if (claimed_ != 0 && claimed_ + size > options_.connection_memory) {
    return false;
  }
  const std::size_t limit = options_.process_memory;
  const std::size_t others = budget_.claimed[1 - raw(side_)] + waiter.earmarked();
  const std::size_t unclaimed = budget_.idle + budget_.slack - reusable;
  std::atomic<std::size_t>& sum = budget_.claimed[raw(side_)];
  std::size_t before = sum;
  do {
    // Each side of the process may always have one call, since the other may be waiting for it.
    if (const std::size_t after = before + others + size;
        before != 0 && (after + unclaimed > limit || (claimed_ != 0 && after > limit / 2))) {
      // A connection that has a claim tries again when it gives that back.
      waiter.note_shortage(claimed_ == 0 ? size : 0);
      return false;
    }
  } while (!sum.compare_exchange_weak(before, before + size));

  waiter.leave();
  claimed_ += size;
  claim.quota_ = this;
  claim.size_ += size;
  return true;
}

void Quota::give_back(std::size_t size) {
  claimed_ -= size;
  budget_.claimed[raw(side_)] -= size;
  budget_.wake_waiters();
}

}  // namespace rpcrdma::memory
