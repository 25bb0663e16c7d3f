#include "memory/quota.hpp"

namespace rpcrdma::memory {

[[gnu::noinline]] bool Quota::take(std::size_t size, std::size_t reusable, Claim& claim) {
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
  add(size, claim);
  return true;
}

void Quota::add(std::size_t size, Claim& claim) {
  claimed_ += size;
  claim.quota_ = this;
  claim.size_ += size;
}

void Quota::overdraw(std::size_t size, Claim& claim) {
  const std::size_t more = size - std::min(size, claim.size_);
  budget_.claimed[raw(side_)] += more;
  add(more, claim);
  if ((claimed_ > options_.connection_memory || of_process() > options_.process_memory) &&
      !std::exchange(claim.is_overdraft_, true)) {
    ++overdrafts_;
    ++budget_.overdrafts[raw(side_)];
  }
}

bool Quota::overdraw_alone(std::size_t size, Claim& claim) {
  if (std::size_t none = 0; !budget_.overdrafts[raw(side_)].compare_exchange_strong(none, 1)) {
    return false;
  }
  claim.is_overdraft_ = true;
  ++overdrafts_;
  overdraw(size, claim);
  waiter.leave();
  return true;
}

[[gnu::noinline]] void Quota::give_back(Claim& claim, std::size_t left) {
  const std::size_t size = std::exchange(claim.size_, left) - left;
  claimed_ -= size;
  budget_.claimed[raw(side_)] -= size;
  if (left == 0 && std::exchange(claim.is_overdraft_, false)) {
    --overdrafts_;
    --budget_.overdrafts[raw(side_)];
  }
  budget_.wake_waiters();
}

}  // namespace rpcrdma::memory
