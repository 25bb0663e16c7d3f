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
  const std::size_t kept = staged_.size();
  if (kept != 0 && staged_.data() != staging_->data()) {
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

/// False if the fragment has to wait, for more of its bytes or for memory.
bool RecordReader::begin_fragment(rpcrdma_connection* connection) {
  const auto mark = load<std::uint32_t>(staged_);
  const std::size_t length = mark & ~last_fragment;
  const bool last = (mark & last_fragment) != 0;
  const std::size_t needed = record_.size + length;
  if (needed > max_message_) {
    throw Failure(Errc::too_big,
                  fmt::format("the stream has a record of {} bytes or more, and `max_message` is "
                              "{}; raise that, if the other end does speak ONC RPC",
                              needed, max_message_));
  }
  if (needed > (record_.buffer ? record_.buffer->size : 0) &&
      !make_room(length, last, connection)) {
    return false;
  }
  staged_ = staged_.subspan(mark_size);
  missing_ = length;
  last_ = last;
  begun_ = true;
  return true;
}

bool RecordReader::make_room(std::size_t length, bool last, rpcrdma_connection* connection) {
  const std::size_t needed = record_.size + length;
  // Growing by steps of a fragment would take quadratic time.
  const std::size_t capacity = last ? needed : std::min(2 * needed, max_message_);
  const bool is_charged = needed > max_short_;
  // A peer that sends a mark and little else gets no memory to keep from others.
  if (is_charged && (staged_.size() < std::min(mark_size + length, staging_->size()) ||
                     !account_.raise(record_.charge, std::max(capacity, record_.size + needed)))) {
    return false;
  }
  Buffer larger = get_buffer(connection, capacity);
  if (is_charged) {
    account_.raise_without_waiting(record_.charge, larger->size);
  }
  copy(record_.bytes(), to_bytes({larger->data, capacity}));
  record_.buffer = std::move(larger);
  return true;
}

Record* RecordReader::next(rpcrdma_connection* connection) {
  while (!is_whole()) {
    if (staged_.size() < (missing_ == 0 ? mark_size : 1) ||
        (missing_ == 0 && !begin_fragment(connection))) {
      return nullptr;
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
