// Keeps the bulk memory of calls in progress within `connection_memory` and `process_memory`.
//
// A call claims all that it can come to need before it takes any, so none is ever stuck half way.
// The upper half of the process's memory goes only to connections that have no claim yet: peers
// that hoard it, or have stalled, cannot keep the others from making one call at a time. What
// the next waiter needs is kept free for it, or smaller calls would overtake it for ever.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "base/options.hpp"
#include "memory/budget.hpp"

namespace rpcrdma::memory {

/// One side of one connection: its requester, or its responder.
class Quota : Immovable {
 public:
  enum class Side : std::uint8_t { requester, responder };

  class Claim : Immovable {
   public:
    Claim() = default;
    ~Claim() { shrink(0); }

    void shrink(std::size_t size) {
      if (size < size_) {
        quota_->give_back(std::exchange(size_, size) - size);
      }
    }

   private:
    friend class Quota;
    Quota* quota_ = nullptr;
    std::size_t size_ = 0;
  };

  Quota(Side side, Budget& budget, const Options& options)
      : waiter(budget.claim_queues[raw(side)]), side_(side), budget_(budget), options_(options) {}

  /// Raises `claim` to `size`. False if the call has to wait. `reusable` is the idle memory in
  /// the connection's own pool, which the call will either use or free.
  bool claim(std::size_t size, Claim& claim, std::size_t reusable = 0) {
    return size <= claim.size_ || take(size - claim.size_, reusable, claim);
  }
  [[nodiscard]] std::size_t claimed() const { return claimed_; }

  WaitQueue::Waiter waiter;

 private:
  bool take(std::size_t size, std::size_t reusable, Claim& claim);
  void give_back(std::size_t size);

  Side side_;
  Budget& budget_;
  const Options& options_;
  std::size_t claimed_ = 0;
};

}  // namespace rpcrdma::memory
