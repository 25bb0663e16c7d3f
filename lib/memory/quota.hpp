// Keeps the bulk memory of calls in progress within `connection_memory` and `process_memory`.
//
// A call claims all that it can come to need before it takes any, so none is ever stuck half way.
// The upper half of the process's memory goes only to connections that have no claim yet: peers
// that hoard it, or have stalled, cannot keep the others from making one call at a time. What
// the next waiter needs is kept free for it, or smaller calls would overtake it for ever.
//
// Only a reply whose size nobody knew is claimed late, and may go beyond the limits: waiting for
// memory then could wait for calls that themselves wait for this reply.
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
      if (size < size_) [[unlikely]] {
        quota_->give_back(*this, size);
      }
    }
    [[nodiscard]] std::size_t size() const { return size_; }

   private:
    friend class Quota;
    Quota* quota_ = nullptr;
    std::size_t size_ = 0;
    bool is_overdraft_ = false;
  };

  Quota(Side side, Budget& budget, const Options& options)
      : waiter(budget.claim_queues[raw(side)]), side_(side), budget_(budget), options_(options) {}

  /// Raises `claim` to `size`. False if the call has to wait. `reusable` is the idle memory in
  /// the connection's own pool, which the call will either use or free.
  bool claim(std::size_t size, Claim& claim, std::size_t reusable = 0) {
    return size <= claim.size_ || take(size - claim.size_, reusable, claim);
  }
  /// Raises `claim` to `size`, whatever the limits say.
  void overdraw(std::size_t size, Claim& claim);
  /// The same, unless this side of the process has an overdraft already.
  bool overdraw_alone(std::size_t size, Claim& claim);
  /// Tells those who hold memory that somebody waits for it.
  [[nodiscard]] Charge await_overdraft() const { return {budget_.awaited_overdrafts, 1}; }

  [[nodiscard]] std::size_t claimed() const { return claimed_; }
  /// A claim that went beyond a limit has not been given back yet.
  [[nodiscard]] bool is_overdrawn() const { return overdrafts_ != 0; }
  /// This side of the connection claims nothing, and the process under half of its limit.
  [[nodiscard]] bool has_plenty() const {
    return claimed_ == 0 && of_process() < options_.process_memory / 2;
  }
  /// Whether one more overdraft of `size` would be too much. A connection's further ones leave half
  /// of the process's memory to the others, and all together stay within twice the limit.
  [[nodiscard]] bool is_far_beyond(std::size_t size) const {
    const std::size_t limit = options_.process_memory;
    return budget_.overdrafts[raw(side_)] != 0 &&
           of_process() + size > (is_overdrawn() ? limit / 2 : 2 * limit);
  }

  WaitQueue::Waiter waiter;

 private:
  bool take(std::size_t size, std::size_t reusable, Claim& claim);
  void add(std::size_t size, Claim& claim);
  void give_back(Claim& claim, std::size_t left);
  [[nodiscard]] std::size_t of_process() const { return budget_.claimed[0] + budget_.claimed[1]; }

  Side side_;
  Budget& budget_;
  const Options& options_;
  std::size_t claimed_ = 0;
  std::size_t overdrafts_ = 0;
};

}  // namespace rpcrdma::memory
