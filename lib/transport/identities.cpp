#include "transport/identities.hpp"

namespace rpcrdma::transport {

Identities::Member::Member(Identities& all, const wire::Identity& identity, memory::Waker& waker)
    : all_(all), key_(identity.client, identity.path, identity.generation), waker_(waker) {
  const std::lock_guard lock(all.mutex_);
  const auto next = all.members_.lower_bound(key_);
  if (next != all.members_.end() && has_same_path(next->first)) {
    is_superseded_ = true;
    return;
  }
  const auto own = all.members_.emplace_hint(next, key_, this);
  has_joined_ = true;
  is_oldest_ = own == all.members_.begin() || !has_same_path(std::prev(own)->first);
  if (!is_oldest_) {
    Member& previous = *std::prev(own)->second;
    previous.is_superseded_ = true;
    previous.waker_.wake();
  }
}

Identities::Member::~Member() {
  if (!has_joined_) {
    return;
  }
  const std::lock_guard lock(all_.mutex_);
  const auto next = all_.members_.erase(all_.members_.find(key_));
  if (is_oldest_ && next != all_.members_.end() && has_same_path(next->first)) {
    next->second->is_oldest_ = true;
    next->second->waker_.wake();
  }
}

}  // namespace rpcrdma::transport
