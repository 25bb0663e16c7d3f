#include "relay/record_reader.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "relay/record_mark.hpp"

namespace rpcrdma::relay {

MutableBytes RecordReader::room() const {
  return missing_ == 0 ? MutableBytes()
                       : to_bytes({record_.buffer->data, record_.size + missing_}).last(missing_);
}

void RecordReader::advance(std::size_t size) {
  record_.size += size;
  missing_ -= size;
}

RecordReader::Input RecordReader::fill(int socket) {
  // Only the start of a mark can be left.
  const std::size_t kept = staged_.size();
  if (kept != 0) {
    std::memmove(staging_->data(), staged_.data(), kept);
  }
  staged_ = Bytes(*staging_).first(kept);

  const std::array targets{to_iovec(room()), to_iovec(Bytes(*staging_).subspan(kept))};
  const ssize_t result = ::readv(socket, targets.data(), targets.size());
  if (result < 0 && errno != EAGAIN) {
    throw Failure(system_error("cannot read from the stream"));
  }
  if (result <= 0) {
    return result == 0 ? Input::ended : Input::dry;
  }
  const auto size = static_cast<std::size_t>(result);
  const std::size_t placed = std::min(size, missing_);
  advance(placed);
  staged_ = Bytes(*staging_).first(kept + size - placed);
  return staged_.size() == staging_->size() ? Input::more : Input::dry;
}

void RecordReader::begin_fragment(std::uint32_t mark, rpcrdma_connection* connection) {
  const std::size_t length = mark & ~last_fragment;
  const bool last = (mark & last_fragment) != 0;
  const std::size_t needed = record_.size + length;
  if (needed > max_message_) {
    throw Failure(Errc::too_big,
                  fmt::format("the stream has a record of {} bytes or more, and `max_message` is "
                              "{}; raise that, if the other end does speak ONC RPC",
                              needed, max_message_));
  }
  if (needed > (record_.buffer ? record_.buffer->size : 0)) {
    // Growing by steps of a fragment would take quadratic time.
    const std::size_t capacity = last ? needed : std::min(2 * needed, max_message_);
    Buffer larger(ops().buffer_get(connection, capacity), {connection});
    if (!larger) {
      throw std::bad_alloc();
    }
    copy(record_.bytes(), to_bytes({larger->data, capacity}));
    record_.buffer = std::move(larger);
  }
  missing_ = length;
  last_ = last;
  begun_ = true;
}

const Record* RecordReader::next(rpcrdma_connection* connection) {
  while (!is_whole()) {
    if (staged_.size() < (missing_ == 0 ? mark_size : 1)) {
      return nullptr;
    }
    if (missing_ == 0) {
      begin_fragment(load<std::uint32_t>(staged_), connection);
      staged_ = staged_.subspan(mark_size);
    }
    const std::size_t size = std::min(missing_, staged_.size());
    copy(staged_.first(size), room());
    advance(size);
    staged_ = staged_.subspan(size);
  }
  return &record_;
}

Record RecordReader::take() {
  last_ = begun_ = false;
  return std::exchange(record_, {});
}

}  // namespace rpcrdma::relay
