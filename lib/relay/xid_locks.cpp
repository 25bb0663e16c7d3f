#include "relay/xid_locks.hpp"

#include <utility>

namespace rpcrdma::relay {

void XidLocks::Lock::request(XidLocks& locks, const Origin& origin, Xid xid, Waker waker) {
  locks_ = &locks;
  key_ = {xid, origin};
  waker_ = waker;
  const std::lock_guard guard(locks.mutex_);
  const auto place = locks.queue_.insert(*this);
  is_held_ = place == locks.queue_.begin() || std::prev(place)->key_ != key_;
}

void XidLocks::Lock::release() {
  XidLocks* locks = std::exchange(locks_, nullptr);
  if (locks == nullptr) {
    return;
  }
  const std::lock_guard guard(locks->mutex_);
  const auto next = locks->queue_.erase(locks->queue_.iterator_to(*this));
  if (is_held_.exchange(false) && next != locks->queue_.end() && next->key_ == key_) {
    next->is_held_ = true;
    next->waker_.wake();
  }
}

}  // namespace rpcrdma::relay
