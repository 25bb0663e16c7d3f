#include "memory/send_queue.hpp"

namespace rpcrdma::memory {

using fabric::Opcode;

Errc SendQueue::attach(fabric::Endpoint& endpoint, std::size_t buffer_size) {
  endpoint_ = &endpoint;
  limit_ = depth_ = endpoint.properties().send_depth;
  return pool_.attach(buffer_size);
}

void SendQueue::detach() {
  reads_.clear();
  pool_.put(sending_);
  stride_ends_.clear();
  pool_.detach();
  endpoint_ = nullptr;
  first_ = end_ = 0;
  pushed_ = posted_ = done_ = 0;
  limit_ = depth_;
}

[[gnu::noinline]] void SendQueue::grow() {
  if (first_ != 0 && 2 * first_ >= end_) {
    std::ranges::copy(std::span(entries_).subspan(first_), entries_.begin());
    end_ -= std::exchange(first_, 0);
  } else {
    entries_.resize(std::max<std::size_t>(4, 2 * capacity_));
    capacity_ = entries_.size();
  }
}

fabric::Work& SendQueue::append() {
  if (end_ == capacity_) [[unlikely]] {
    grow();
  }
  ++pushed_;
  return entries_[end_++];
}

SendQueue::Ticket SendQueue::push(const fabric::Work& work) {
  append() = work;
  if (work.opcode == Opcode::read || work.opcode == Opcode::write) {
    has_transfers_ = true;
    into_stride_ += work.local.size();
    if (into_stride_ >= stride) {
      into_stride_ = 0;
      stride_ends_.push_back(awaited());
    }
  }
  return last();
}

SendQueue::Ticket SendQueue::awaited() {
  entries_[end_ - 1].notify = true;
  return last();
}

void SendQueue::return_buffers() {
  while (!sending_.empty() && sending_.front().position <= done_) {
    pool_.put(*take_front(sending_));
  }
}

Errc SendQueue::reserve() {
  return_buffers();
  return pool_.reserve(BufferPool::Need::optional);
}

void SendQueue::trim() {
  return_buffers();
  pool_.trim();
}

BufferPool::Slot& SendQueue::next_buffer() {
  if (!sending_.empty() && sending_.back().position <= done_) {
    return sending_.back();
  }
  return_buffers();
  sending_.push_back(pool_.get());
  return sending_.back();
}

MutableBytes SendQueue::send(std::size_t size, std::optional<Handle> invalidate, bool notify) {
  fabric::Work& work = append();
  BufferPool::Slot& slot = next_buffer();
  slot.position = pushed_;
  const MutableBytes bytes = slot.bytes.first(size);
  work.opcode = invalidate ? Opcode::send_with_invalidate : Opcode::send;
  work.notify = notify || pool_.exhausted();  // buffers come back only with a completion
  work.handle = invalidate.value_or(Handle{});
  work.local = bytes;
  work.region = slot.region();
  return bytes;
}

void SendQueue::retract(Ticket first) {
  end_ -= pushed_ + 1 - raw(first);
  pushed_ = raw(first) - 1;
  // One of these may have been the only Send to ask for the completion that brings buffers back.
  sending_.remove_and_dispose_if(
      [this](const BufferPool::Slot& slot) { return slot.position > pushed_; },
      [this](BufferPool::Slot* slot) { pool_.put(*slot); });
}

void SendQueue::flush() {
  if (is_flushed()) {
    return;
  }
  if (first_ != 0 || has_transfers_ || !has_room(0)) [[unlikely]] {
    flush_within_limits();
    return;
  }
  posted_ = pushed_;  // also if post() throws, for it may have sent some
  endpoint_->post(std::span(entries_).first(std::exchange(end_, 0)));
}

[[gnu::noinline]] void SendQueue::flush_within_limits() {
  const std::size_t first = first_;
  const std::size_t max_reads = endpoint_->properties().max_reads;
  for (; first_ < end_ && posted_ < limit_; ++first_, ++posted_) {
    if (entries_[first_].opcode == Opcode::read) {
      if (reads_.size() == max_reads) {
        break;
      }
      reads_.push_back(Ticket{posted_ + 1});
      entries_[first_].notify |= reads_.size() == max_reads;
    }
  }
  if (first_ != first) {
    endpoint_->post(std::span(entries_).subspan(first, first_ - first));
  }
  if (first_ == end_) {
    first_ = end_ = 0;
  }
}

[[gnu::noinline]] void SendQueue::complete_transfers() {
  while (!reads_.empty() && done(reads_.front())) {
    reads_.pop_front();
  }
  for (; !stride_ends_.empty() && done(stride_ends_.front()); ++strides_done_) {
    stride_ends_.pop_front();
  }
  has_transfers_ = !is_flushed() || !reads_.empty() || !stride_ends_.empty();
}

void SendQueue::complete(std::uint64_t count) {
  done_ = count;
  limit_ = count + depth_;
  if (has_transfers_) [[unlikely]] {
    complete_transfers();
  }
}

}  // namespace rpcrdma::memory
