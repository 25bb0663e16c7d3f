#include "runtime/rota.hpp"

#include <algorithm>

namespace rpcrdma::runtime {

Rota::Member& Rota::join() {
  const std::lock_guard lock(mutex_);
  return members_.emplace_back();
}

void Rota::leave(Member& member) {
  std::vector<Arrival> unwanted;  // their places take the lock as they go
  const std::lock_guard lock(mutex_);
  member.doorbell.reset();
  unwanted.swap(member.inbox_);
}

bool Rota::assign(std::unique_ptr<fabric::Endpoint> endpoint) {
  // Only the listener's own loop assigns, so this vacancy stays.
  std::unique_lock lock(mutex_);
  if (vacancies_ == 0) {
    return false;
  }
  Member& member = *std::ranges::min_element(members_, {}, [](const Member& each) {
    return each.doorbell ? each.connections_ : SIZE_MAX;
  });
  --vacancies_;
  ++member.connections_;
  lock.unlock();

  const auto vacate = [rota = shared_from_this()](Member* owner) {
    const std::lock_guard relock(rota->mutex_);
    ++rota->vacancies_;
    --owner->connections_;
  };
  Arrival arrival{Place(&member, vacate), std::move(endpoint)};
  const std::lock_guard relock(mutex_);
  if (member.doorbell) {
    member.inbox_.emplace_back() = std::move(arrival);
    member.doorbell->ring();
  }
  return true;
}

std::vector<Rota::Arrival> Rota::take(Member& member) {
  const std::lock_guard lock(mutex_);
  return std::exchange(member.inbox_, {});
}

}  // namespace rpcrdma::runtime
