#include "relay/record_writer.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <boost/container/static_vector.hpp>

#include "base/error.hpp"

namespace rpcrdma::relay {
namespace {

/// What one system call is offered.
struct Batch {
  [[nodiscard]] bool is_full() const { return pieces.size() == pieces.capacity(); }

  void add(Bytes piece) {
    const std::size_t skipped = std::min(skip, piece.size());
    skip -= skipped;
    if (skipped != piece.size() && !is_full()) {
      pieces.push_back(to_iovec(piece.subspan(skipped)));
      size += piece.size() - skipped;
    }
  }

  std::size_t skip = 0;
  std::size_t size = 0;
  boost::container::static_vector<iovec, 128> pieces;
};

}  // namespace

std::size_t total_size(std::span<const iovec> pieces) {
  std::size_t size = 0;
  for (const iovec& piece : pieces) {
    size += piece.iov_len;
  }
  return size;
}

void RecordWriter::push(Outgoing& message, wire::MessageType type, std::span<const iovec> pieces) {
  message.type = type;
  message.pieces = pieces;
  message.size = total_size(pieces);
  // `max_message` keeps every message within one fragment.
  store(message.mark, 0, last_fragment | static_cast<std::uint32_t>(message.size));
  queue_.push_back(message);
}

bool RecordWriter::withdraw(Outgoing& message) {
  if (!message.queued.is_linked() || &message == begun()) {
    return false;
  }
  message.queued.unlink();
  return true;
}

Outgoing* RecordWriter::abandon() {
  is_closed_ = true;
  written_ = 0;
  return take_front(queue_);
}

RecordWriter::Output RecordWriter::write(int socket) {
  Batch batch;
  batch.skip = written_;
  for (auto message = queue_.begin(); message != queue_.end() && !batch.is_full(); ++message) {
    batch.add(message->mark);
    for (const iovec& piece : message->pieces) {
      batch.add(to_bytes(piece));
    }
  }
  msghdr header{};
  header.msg_iov = batch.pieces.data();
  header.msg_iovlen = batch.pieces.size();
  const ssize_t result = ::sendmsg(socket, &header, MSG_NOSIGNAL);
  if (result < 0 && errno != EAGAIN) {
    throw Failure(system_error("cannot write to the stream"));
  }
  if (result < 0) {
    return Output::refused;
  }
  written_ += static_cast<std::size_t>(result);
  return static_cast<std::size_t>(result) == batch.size ? Output::taken : Output::partly_taken;
}

Outgoing* RecordWriter::take_written() {
  if (queue_.empty() || written_ < mark_size + queue_.front().size) {
    return nullptr;
  }
  written_ -= mark_size + queue_.front().size;
  return take_front(queue_);
}

}  // namespace rpcrdma::relay
