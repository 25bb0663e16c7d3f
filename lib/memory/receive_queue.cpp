#include "memory/receive_queue.hpp"

namespace rpcrdma::memory {

Errc ReceiveQueue::attach(fabric::Endpoint& endpoint, std::size_t buffer_size) {
  endpoint_ = &endpoint;
  return pool_.attach(buffer_size);
}

void ReceiveQueue::detach() {
  pool_.put(posted_);
  count_ = 0;
  pool_.detach();
  endpoint_ = nullptr;
}

BufferPool::Buffer ReceiveQueue::take() {
  BufferPool::Slot& slot = posted_.front();
  posted_.pop_front();
  --count_;
  return BufferPool::Buffer(&slot);
}

[[gnu::noinline, gnu::flatten]] Errc ReceiveQueue::post_more(std::size_t needed,
                                                             std::size_t wanted) {
  const std::size_t target = std::min(wanted + batch, endpoint_->properties().receive_depth);
  const std::size_t before = count_;
  if (target > before + chain_.size()) {
    chain_.resize(target - before);
  }
  Errc why{};
  auto next = chain_.begin();
  // The pool grows for what is wanted, but not just to make up a batch.
  for (; count_ < target; ++count_) {
    if (pool_.exhausted()) [[unlikely]] {
      if (count_ >= wanted) {
        break;
      }
      why = pool_.reserve(count_ < needed ? BufferPool::Need::vital : BufferPool::Need::optional);
      if (why != Errc{}) {
        break;
      }
    }
    BufferPool::Slot& slot = pool_.get();
    posted_.push_back(slot);
    *next++ = {slot.bytes, slot.region()};
  }
  if (count_ != before) {
    endpoint_->post(std::span(chain_).first(count_ - before));
  }
  return why;
}

}  // namespace rpcrdma::memory
