#include "transport/balancer.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace rpcrdma::transport {

Balancer::Member& Balancer::join(memory::Waker& waker) {
  const std::lock_guard lock(mutex_);
  return members_.emplace_back(waker);
}

void Balancer::leave(Member& member) {
  std::vector<AcceptedEndpoint> unwanted;  // their slots take the lock as they go
  const std::lock_guard lock(mutex_);
  member.waker_ = nullptr;
  unwanted.swap(member.inbox_);
}

std::optional<Balancer::Refusal> Balancer::assign(std::unique_ptr<fabric::Endpoint> endpoint) {
  const Host host = endpoint->properties().peer.octets();
  std::unique_lock lock(mutex_);
  if (connections_ == max_connections_) {
    return Refusal{stats::Refusal::max_connections,
                   fmt::format("all {} of `max_connections` are in use", max_connections_)};
  }
  if (max_by_nofile_ != 0 && connections_ == max_by_nofile_) {
    return Refusal{stats::Refusal::descriptors,
                   fmt::format("RLIMIT_NOFILE (`ulimit -n`) leaves descriptors for only {} peers",
                               max_by_nofile_)};
  }
  std::size_t& of_host = by_host_[host];
  if (max_per_address_ != 0 && of_host == max_per_address_) {
    return Refusal{stats::Refusal::max_connections_per_address,
                   fmt::format("its address has all {} of `max_connections_per_address`", of_host)};
  }
  Member& member = *std::ranges::min_element(members_, {}, [](const Member& each) {
    return each.waker_ != nullptr ? each.connections_ : SIZE_MAX;
  });
  ++connections_;
  ++of_host;
  ++member.connections_;
  lock.unlock();

  const auto release = [self = shared_from_this(), host](Member* owner) {
    self->vacate(*owner, host);
  };
  AcceptedEndpoint accepted{Slot(&member, release), std::move(endpoint)};
  const std::lock_guard relock(mutex_);
  if (member.waker_ != nullptr) {
    member.inbox_.emplace_back() = std::move(accepted);
    member.waker_->wake();
  }
  return {};
}

void Balancer::vacate(Member& member, const Host& host) {
  const std::lock_guard lock(mutex_);
  --connections_;
  --member.connections_;
  if (const auto entry = by_host_.find(host); --entry->second == 0) {
    by_host_.erase(entry);
  }
}

std::vector<Balancer::AcceptedEndpoint> Balancer::take(Member& member) {
  const std::lock_guard lock(mutex_);
  return std::exchange(member.inbox_, {});
}

}  // namespace rpcrdma::transport
