#include "memory/receive_queue.hpp"

namespace rpcrdma::memory {

Errc ReceiveQueue::attach(fabric::Endpoint& endpoint) {
  endpoint_ = &endpoint;
  return pool_.attach();
}

void ReceiveQueue::detach() {
  posted_.clear();
  pool_.detach();
  endpoint_ = nullptr;
}

BufferPool::Buffer ReceiveQueue::take() {
  BufferPool::Buffer buffer = std::move(posted_.front());
  posted_.pop_front();
  return buffer;
}

[[gnu::noinline, gnu::flatten]] Errc ReceiveQueue::post_more(std::size_t needed,
                                                             std::size_t wanted) {
  const std::size_t target = std::min(wanted + batch, endpoint_->properties().receive_depth);
  Errc why{};
  chain_.clear();
  // The pool grows for what is wanted, but not just to make up a batch.
  while (posted() < target && (posted() < wanted || !pool_.exhausted())) {
    why = pool_.reserve(posted() < needed ? BufferPool::Need::vital : BufferPool::Need::optional);
    if (why != Errc{}) {
      break;
    }
    const BufferPool::Buffer& buffer = posted_.extend() = pool_.get();
    chain_.push_back({buffer->bytes, buffer->region()});
  }
  if (!chain_.empty()) {
    endpoint_->post(chain_);
  }
  return why;
}

}  // namespace rpcrdma::memory
