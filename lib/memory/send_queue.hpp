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

  explicit SendQueue(Registrar& registrar) : pool_(registrar) {}

  Errc attach(fabric::Endpoint& endpoint, std::size_t buffer_size);
  void detach();

  Ticket push(const fabric::Work& work);

  /// Sees to it that send() has a buffer.
  Errc reserve();
  /// Queues a Send of `size` bytes, and returns its buffer to be filled before the next flush().
  /// The buffer is used again once the Send is done.
  MutableBytes send(std::size_t size, std::optional<Handle> invalidate, bool notify);

  /// Takes back the Sends from `first` on, none of which has been posted.
  void retract(Ticket first);

  void flush();
  void complete(std::uint64_t count);

  /// last(), for a caller who has just pushed and will wait for it.
  Ticket awaited();
  [[nodiscard]] Ticket last() const { return Ticket{pushed_}; }
  /// The first that is not done.
  [[nodiscard]] Ticket oldest() const { return Ticket{done_ + 1}; }
  [[nodiscard]] bool is_posted(Ticket ticket) const { return raw(ticket) <= posted_; }
  [[nodiscard]] bool done(Ticket ticket) const { return raw(ticket) <= done_; }
  [[nodiscard]] std::uint64_t strides_done() const { return strides_done_; }
  [[nodiscard]] std::size_t max_transfer() const {
    return std::min(endpoint_->properties().max_transfer, stride);
  }
  /// Whether the fabric could take `count` more entries now.
  [[nodiscard]] bool has_room(std::size_t count) const { return pushed_ + count <= limit_; }
  void trim();
  [[nodiscard]] bool is_flushed() const { return pushed_ == posted_; }
  [[nodiscard]] const BufferPool& pool() const { return pool_; }

 private:
  /// The next entry, which holds whatever an earlier one has left.
  fabric::Work& append();
  void grow();
  BufferPool::Slot& next_buffer();
  void return_buffers();
  void flush_within_limits();
  void complete_transfers();

  BufferPool pool_;
  fabric::Endpoint* endpoint_ = nullptr;
  std::size_t depth_ = 0;
  /// The entries from `first_` to `end_` wait to be posted.
  std::vector<fabric::Work> entries_;
  std::size_t first_ = 0;
  std::size_t end_ = 0;
  std::size_t capacity_ = 0;
  /// Reads or Writes wait, or are being counted in `reads_` or `stride_ends_`.
  bool has_transfers_ = false;
  std::uint64_t pushed_ = 0;
  std::uint64_t posted_ = 0;
  std::uint64_t done_ = 0;
  /// The last entry that the fabric has room for.
  std::uint64_t limit_ = 0;
  /// The position of each is its ticket. Those that are done stay until a buffer is needed.
  BufferPool::Queue sending_;
  Ring<Ticket> reads_;
  Ring<Ticket> stride_ends_;
  std::size_t into_stride_ = 0;
  std::uint64_t strides_done_ = 0;
};

}  // namespace rpcrdma::memory
