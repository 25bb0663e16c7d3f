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

Errc ReceiveQueue::post_more(std::size_t needed, std::size_t wanted) {
  const std::size_t target = std::min(wanted + batch, endpoint_->properties().receive_depth);
  Errc why{};
  chain_.clear();
  // The pool grows for what is wanted, but not just to make up a batch.
  while (posted() < target && (posted() < wanted || !pool_.exhausted())) {
    why = pool_.reserve(posted() < needed ? BufferPool::Need::vital : BufferPool::Need::optional);
    if (why != Errc{}) {
      break;
    }
    posted_.push_back(pool_.get());
    chain_.push_back({posted_.back()->bytes, posted_.back()->region()});
  }
  if (!chain_.empty()) {
    endpoint_->post(chain_);
  }
  return why;
}

}  // namespace rpcrdma::memory
