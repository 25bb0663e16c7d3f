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
  stride_ends_.clear();
  pool_.detach();
  endpoint_ = nullptr;
  next_ = posted_ = done_ = 0;
}

SendQueue::Ticket SendQueue::push(const fabric::Work& work) {
  waiting_.push_back(work);
  has_reads_ |= work.opcode == Opcode::read;
  if (work.opcode == Opcode::read || work.opcode == Opcode::write) {
    into_stride_ += work.local.size();
    if (into_stride_ >= stride) {
      into_stride_ = 0;
      stride_ends_.push_back(awaited());
    }
  }
  return last();
}

SendQueue::Ticket SendQueue::awaited() {
  waiting_.back().notify = true;
  return last();
}

MutableBytes SendQueue::send(std::size_t size, std::optional<Handle> invalidate, bool notify) {
  BufferPool::Buffer buffer = pool_.get();
  const MutableBytes bytes = buffer->bytes.first(size);
  fabric::Work& work = waiting_.emplace_back();
  work.opcode = invalidate ? Opcode::send_with_invalidate : Opcode::send;
  work.notify = notify || pool_.exhausted();  // buffers come back only with a completion
  work.handle = invalidate.value_or(Handle{});
  work.local = bytes;
  work.region = buffer->region();
  sending_.push_back({last(), std::move(buffer)});
  return bytes;
}

void SendQueue::flush() {
  if (waiting_.empty()) {
    return;
  }
  if (next_ != 0 || has_reads_ || !has_room(0)) {
    flush_within_limits();
    return;
  }
  endpoint_->post(waiting_);
  posted_ += waiting_.size();
  waiting_.clear();
}

[[gnu::noinline]] void SendQueue::flush_within_limits() {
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
    has_reads_ &= !waiting_.empty();
  }
}

void SendQueue::complete(std::uint64_t count) {
  done_ = count;
  while (!reads_.empty() && done(reads_.front())) {
    reads_.pop_front();
  }
  for (; !stride_ends_.empty() && done(stride_ends_.front()); ++strides_done_) {
    stride_ends_.pop_front();
  }
  while (!sending_.empty() && done(sending_.front().ticket)) {
    sending_.pop_front();
  }
}

}  // namespace rpcrdma::memory
