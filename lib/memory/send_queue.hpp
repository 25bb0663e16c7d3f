#pragma once

#include "base/ring.hpp"
#include "memory/buffer_pool.hpp"

namespace rpcrdma::memory {

/// Gathers Work into chains, and holds back what the fabric has no room for yet.
class SendQueue {
 public:
  /// Work is done once done() says so of the ticket that it was given.
  enum class Ticket : std::uint64_t {};

  /// A peer gets `stall_timeout` anew each time that it has moved this many bytes, and no Read or
  /// Write is longer. So a message near `max_message` needs no faster a network than one of these.
  static constexpr std::size_t stride = 16 * mib;

  SendQueue(Registrar& registrar, std::size_t buffer_size) : pool_(registrar, buffer_size) {}

  Errc attach(fabric::Endpoint& endpoint);
  void detach();

  Ticket push(const fabric::Work& work);

  /// Sees to it that send() has a buffer.
  Errc reserve() { return pool_.reserve(BufferPool::Need::optional); }
  /// Queues a Send of `size` bytes, and returns its buffer to be filled before the next flush().
  /// The buffer goes back to the pool when the Send is done.
  MutableBytes send(std::size_t size, std::optional<Handle> invalidate, bool notify);

  void flush();
  void complete(std::uint64_t count);

  /// last(), for a caller who has just pushed and will wait for it.
  Ticket awaited();
  [[nodiscard]] Ticket last() const { return Ticket{pushed()}; }
  /// The first that is not done.
  [[nodiscard]] Ticket oldest() const { return Ticket{done_ + 1}; }
  [[nodiscard]] bool is_posted(Ticket ticket) const { return raw(ticket) <= posted_; }
  [[nodiscard]] bool done(Ticket ticket) const { return raw(ticket) <= done_; }
  [[nodiscard]] std::uint64_t strides_done() const { return strides_done_; }
  [[nodiscard]] std::size_t max_transfer() const {
    return std::min(endpoint_->properties().max_transfer, stride);
  }
  /// Whether the fabric could take `count` more entries now.
  [[nodiscard]] bool has_room(std::size_t count) const {
    return pushed() - done_ + count <= depth_;
  }
  void trim() { pool_.trim(); }
  [[nodiscard]] bool is_flushed() const { return waiting_.empty(); }
  [[nodiscard]] const BufferPool& pool() const { return pool_; }

 private:
  struct Sending {
    Ticket ticket{};
    BufferPool::Buffer buffer;
  };

  [[nodiscard]] std::uint64_t pushed() const { return posted_ + waiting_.size() - next_; }
  void flush_within_limits();

  BufferPool pool_;
  fabric::Endpoint* endpoint_ = nullptr;
  std::size_t depth_ = 0;
  /// Entries before `next_` have been posted.
  std::vector<fabric::Work> waiting_;
  std::size_t next_ = 0;
  /// Some of `waiting_` may be Reads.
  bool has_reads_ = false;
  std::uint64_t posted_ = 0;
  std::uint64_t done_ = 0;
  Ring<Ticket> reads_;
  Ring<Sending> sending_;
  Ring<Ticket> stride_ends_;
  std::size_t into_stride_ = 0;
  std::uint64_t strides_done_ = 0;
};

}  // namespace rpcrdma::memory
