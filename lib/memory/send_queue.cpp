#include "memory/send_queue.hpp"

namespace rpcrdma::memory {

using fabric::Opcode;

Errc SendQueue::attach(fabric::Endpoint& endpoint) {
  endpoint_ = &endpoint;
  depth_ = endpoint.properties().send_depth;
  return pool_.attach();
}

void SendQueue::detach() {
  waiting_.clear();
  reads_.clear();
  sending_.clear();
  pool_.detach();
  endpoint_ = nullptr;
  next_ = posted_ = done_ = 0;
}

SendQueue::Ticket SendQueue::push(const fabric::Work& work) {
  waiting_.push_back(work);
  return last();
}

SendQueue::Ticket SendQueue::awaited() {
  waiting_.back().notify = true;
  return last();
}

MutableBytes SendQueue::send(std::size_t size, std::optional<Handle> invalidate, bool notify) {
  BufferPool::Buffer buffer = pool_.get();
  const MutableBytes bytes = buffer->bytes.first(size);
  const Ticket ticket = push({.opcode = invalidate ? Opcode::send_with_invalidate : Opcode::send,
                              // Buffers come back only with a completion.
                              .notify = notify || pool_.exhausted(),
                              .handle = invalidate.value_or(Handle{}),
                              .local = bytes,
                              .region = buffer->region()});
  sending_.push_back({ticket, std::move(buffer)});
  return bytes;
}

void SendQueue::flush() {
  if (waiting_.empty()) {
    return;
  }
  const std::size_t first = next_;
  const std::size_t max_reads = endpoint_->properties().max_reads;
  for (; next_ < waiting_.size() && posted_ - done_ < depth_; ++next_, ++posted_) {
    if (waiting_[next_].opcode == Opcode::read) {
      if (reads_.size() == max_reads) {
        break;
      }
      reads_.push_back(Ticket{posted_ + 1});
      waiting_[next_].notify |= reads_.size() == max_reads;
    }
  }
  if (next_ != first) {
    endpoint_->post(std::span(waiting_).subspan(first, next_ - first));
  }
  if (2 * next_ >= waiting_.size()) {
    waiting_.erase(waiting_.begin(), waiting_.begin() + static_cast<std::ptrdiff_t>(next_));
    next_ = 0;
  }
}

void SendQueue::complete(std::uint64_t count) {
  done_ = count;
  while (!reads_.empty() && done(reads_.front())) {
    reads_.pop_front();
  }
  while (!sending_.empty() && done(sending_.front().ticket)) {
    sending_.pop_front();
  }
}

}  // namespace rpcrdma::memory
