// Writes messages to a socket as records, from where they lie, many in one system call.
#pragma once

#include "base/list.hpp"
#include "relay/record_mark.hpp"

namespace rpcrdma::relay {

/// A message on its way. It and its pieces stay in place until the writer gives it back.
struct Outgoing {
  ListHook queued;
  std::span<const iovec> pieces;
  std::size_t size = 0;
  std::array<std::byte, mark_size> mark{};
};

class RecordWriter {
 public:
  enum class Output : std::uint8_t { taken, partly_taken, refused };

  void push(Outgoing& message, std::span<const iovec> pieces);
  /// Writes once. Unless all that it offered was taken, the socket is full. Throws Failure.
  Output write(int socket);
  /// Gives back the next message that has been written whole, or null.
  Outgoing* take_written();
  /// Gives back the next message, written or not. The stream is of no use after that.
  Outgoing* abandon() { return take_front(queue_); }

  [[nodiscard]] bool empty() const { return queue_.empty(); }
  /// The message that has been written in part, or null.
  Outgoing* begun() { return written_ != 0 ? &queue_.front() : nullptr; }

 private:
  List<Outgoing, &Outgoing::queued> queue_;
  /// How far into the queue, marks included.
  std::size_t written_ = 0;
};

}  // namespace rpcrdma::relay
