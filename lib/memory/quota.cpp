#include "memory/quota.hpp"

namespace rpcrdma::memory {

bool Quota::take(std::size_t size, Claim& claim) {
  if (claimed_ != 0 && claimed_ + size > options_.connection_memory) {
    return false;
  }
  const std::size_t limit = claimed_ != 0 ? options_.process_memory / 2 : options_.process_memory;
  const std::size_t others =
      budget_.claimed[1 - raw(side_)] + (is_next_ ? 0 : budget_.earmarked.load());

  std::atomic<std::size_t>& sum = budget_.claimed[raw(side_)];
  std::size_t before = sum;
  do {
    // Each side of the process may always have one call, since the other may be waiting for it.
    if (before != 0 && before + others + size > limit) {
      // Smaller calls would overtake this one for ever, unless they left it room.
      std::size_t nobody = 0;
      is_next_ =
          is_next_ || (claimed_ == 0 && budget_.earmarked.compare_exchange_strong(nobody, size));
      return false;
    }
  } while (!sum.compare_exchange_weak(before, before + size));

  stop_waiting();
  claimed_ += size;
  claim.quota_ = this;
  claim.size_ += size;
  return true;
}

void Quota::give_back(std::size_t size) {
  claimed_ -= size;
  budget_.claimed[raw(side_)] -= size;
}

void Quota::stop_waiting() {
  if (std::exchange(is_next_, false)) {
    budget_.earmarked = 0;
  }
}

}  // namespace rpcrdma::memory
