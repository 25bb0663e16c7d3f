#include "relay/port_queue.hpp"

#include <random>

namespace rpcrdma::relay {

PortQueue::PortQueue(std::uint16_t lowest, std::uint16_t highest)
    : capacity_(std::size_t{highest} - lowest + 1) {
  const std::size_t start = std::random_device()();
  for (std::size_t i = 0; i < capacity_; ++i) {
    unused_.push_back(static_cast<std::uint16_t>(lowest + (start + i) % capacity_));
  }
}

PortQueue::Lease PortQueue::take() {
  const std::lock_guard lock(mutex_);
  if (unused_.empty()) {
    return {};
  }
  const std::uint16_t port = unused_.front();
  unused_.pop_front();
  return {*this, port};
}

void PortQueue::GiveBack::operator()(PortQueue* queue) const {
  const std::lock_guard lock(queue->mutex_);
  queue->unused_.push_back(port);  // the ring has held all ports before, so it does not grow
}

}  // namespace rpcrdma::relay
