#include "memory/wait_queue.hpp"

#include <utility>

namespace rpcrdma::memory {

void WaitQueue::Waiter::update(bool may_join, Waker* waker) {
  const std::size_t size = std::exchange(wanted_, 0);
  if (size == 0 || (!may_join && !is_queued_)) {
    leave();
  } else if (!is_queued_ || size != size_) {
    queue_.add(*this, size, waker);
  }
}

void WaitQueue::add(Waiter& waiter, std::size_t size, Waker* waker) {
  const std::lock_guard lock(mutex_);
  waiter.size_ = size;
  waiter.waker_ = waker;
  if (!std::exchange(waiter.is_queued_, true)) {
    waiters_.push_back(waiter);
  }
  if (next_ == nullptr) {
    choose_next();  // wakes it, since the memory may have come back after its last attempt
  } else if (next_ == &waiter) {
    earmarked_ = size;
  }
}

void WaitQueue::remove(Waiter& waiter) {
  const std::lock_guard lock(mutex_);
  waiter.is_queued_ = false;
  waiter.hook_.unlink();
  if (next_ == &waiter) {
    choose_next();
  }
}

/// The oldest and the newest take turns. So nobody starves, and a newcomer does not have to wait
/// until each of a crowd of stalled peers has had the memory for all of `stall_timeout`.
void WaitQueue::choose_next() {
  Waiter* next = nullptr;
  if (!waiters_.empty()) {
    newest_is_next_ = !newest_is_next_;
    next = newest_is_next_ ? &waiters_.back() : &waiters_.front();
    next->hook_.unlink();
  }
  earmarked_ = next != nullptr ? next->size_ : 0;
  next_ = next;
  if (next != nullptr && next->waker_ != nullptr) {
    next->waker_->wake();
  }
}

void WaitQueue::wake_under_lock() {
  const std::lock_guard lock(mutex_);
  if (const Waiter* next = next_; next != nullptr && next->waker_ != nullptr) {
    next->waker_->wake();
  }
}

}  // namespace rpcrdma::memory
