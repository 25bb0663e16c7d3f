// Writes messages to a socket as records, from where they lie, many in one system call.
#pragma once

#include "base/list.hpp"
#include "base/record_reader.hpp"
#include "wire/rpc.hpp"

namespace rpcrdma::relay {

/// A message on its way. It and its pieces stay in place until the writer gives it back.
struct Outgoing {
  ListHook queued;
  wire::MessageType type{};
  std::span<const iovec> pieces;
  std::size_t size = 0;
  std::array<std::byte, mark_size> mark{};
};

std::size_t total_size(std::span<const iovec> pieces);

class RecordWriter {
 public:
  enum class Output : std::uint8_t { taken, partly_taken, refused };

  /// Not once it is closed.
  void push(Outgoing& message, wire::MessageType type, std::span<const iovec> pieces);
  /// Takes back a message of which nothing has been written. False for any other.
  bool withdraw(Outgoing& message);
  /// Writes once. Unless all that it offered was taken, the socket is full. Throws Failure.
  Output write(int socket);
  /// Gives back the next message that has been written whole, or null.
  Outgoing* take_written();
  /// Closes the writer, and gives back the next message, written or not.
  Outgoing* abandon();

  [[nodiscard]] bool is_closed() const { return is_closed_; }
  [[nodiscard]] bool empty() const { return queue_.empty(); }
  /// The message that has been written in part, or null.
  Outgoing* begun() { return written_ != 0 ? &queue_.front() : nullptr; }

 private:
  List<Outgoing, &Outgoing::queued> queue_;
  /// How far into the queue, marks included.
  std::size_t written_ = 0;
  bool is_closed_ = false;
};

}  // namespace rpcrdma::relay
