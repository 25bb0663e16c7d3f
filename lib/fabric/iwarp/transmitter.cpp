#include "fabric/iwarp/transmitter.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>

#include "base/error.hpp"
#include "fabric/iwarp/crc32c.hpp"

namespace rpcrdma::fabric::iwarp {
namespace {

/// Up to here, copying a payload costs less than giving it a piece of its own.
constexpr std::size_t max_copied = 2 * kib;
constexpr std::size_t max_pieces = 256;
/// The socket copies a batch while computing its CRCs has it in the cache still.
constexpr std::size_t max_batch = 256 * kib;

}  // namespace

Transmitter::Transmitter(int socket, bool crc)
    : socket_(socket),
      crc_(crc),
      stage_(std::make_unique_for_overwrite<std::array<std::byte, stage_size>>()) {
  learn_segment_size();
}

[[gnu::noinline]] void Transmitter::learn_segment_size() {
  constexpr std::size_t min_fpdu_size = 136;  // RFC 5044, section 4.5
  int size = 0;
  socklen_t length = sizeof size;
  const bool known = ::getsockopt(socket_, IPPROTO_TCP, TCP_MAXSEG, &size, &length) == 0;
  segment_size_ = known ? static_cast<std::size_t>(size) : max_fpdu_size;
  fpdu_size_ = std::clamp(segment_size_ - segment_size_ % word_size, min_fpdu_size, max_fpdu_size);
}

Message& Transmitter::push(Operation operation, Bytes payload, Handle stag, std::uint64_t offset) {
  if (payload.size() > std::max(fpdu_size_, 16 * kib)) {
    learn_segment_size();  // it changes with the path, and grows with the peer's window
  }
  // Field by field: copying a structure that has just been written stalls the processor.
  Entry& entry = queue_.extend();
  entry.msn = is_tagged(operation) ? 0 : ++last_msn_[raw(queue_of(operation))];
  Message& message = entry.message;
  message.operation = operation;
  message.payload = payload;
  message.stag = stag;
  message.offset = offset;
  message.work = 0;
  message.source = {};
  read_responses_ += operation == Operation::read_response ? 1 : 0;
  return message;
}

void Transmitter::add_to_batch(Bytes bytes) {
  const bool record_is_open = pieces_.size() > (record_ends_.empty() ? 0 : record_ends_.back());
  if (record_is_open && std::to_address(to_bytes(pieces_.back()).end()) == bytes.data()) {
    pieces_.back().iov_len += bytes.size();
  } else {
    pieces_.push_back(to_iovec(bytes));
  }
}

MutableBytes Transmitter::stage(std::size_t size) {
  const MutableBytes room = MutableBytes(*stage_).subspan(staged_, size);
  staged_ += size;
  add_to_batch(room);
  return room;
}

bool Transmitter::frame(Entry& entry) {
  const Message& message = entry.message;
  const bool tagged = is_tagged(message.operation);
  const Bytes whole =
      message.operation == Operation::read_request ? message.request : message.payload;
  const Bytes left = whole.subspan(framed_payload_);
  const std::size_t head = header_size(tagged);
  const Bytes payload = left.first(std::min(left.size(), fpdu_size_ - head - crc_size));
  const std::size_t tail = trailer_size(payload.size());
  const std::size_t size = head + payload.size() + tail;
  const bool copied = payload.size() <= max_copied;
  if (staged_ + (copied ? size : head + tail) > stage_size || pieces_.size() + 3 > max_pieces) {
    return false;
  }

  // No FPDU straddles two TCP segments (RFC 5044, section 5.1). Only a peer that checks CRCs
  // is known to care: Linux's siw fails when the trailer is split.
  if (crc_ && record_size_ != 0 && record_size_ % segment_size_ + size > segment_size_) {
    record_ends_.push_back(pieces_.size());
    record_size_ = 0;
  }
  record_size_ += size;

  const FpduHeader header{.operation = message.operation,
                          .tagged = tagged,
                          .last = payload.size() == left.size(),
                          .payload_size = payload.size(),
                          .stag = message.stag,
                          .offset = message.offset + framed_payload_,
                          .queue = queue_of(message.operation),
                          .msn = entry.msn};
  Crc32c crc;
  MutableBytes front = stage(copied ? size : head);
  header.encode(front);
  if (!copied) {
    if (crc_) {
      crc.add(front);
      crc.add(payload);
    }
    lent_pieces_.emplace_back(pieces_.size(), message.source);
    pieces_.push_back(to_iovec(payload));
    front = stage(tail);
  }
  const MutableBytes trailer = copied ? copy(payload, front.subspan(head)) : front;
  store(trailer, 0, std::uint32_t{0});  // the padding, which is shorter than this
  if (crc_) {
    crc.add(front.first(front.size() - crc_size));
  }
  copy(crc.field(), front.last(crc_size));

  framed_ += size;
  framed_payload_ += payload.size();
  if (header.last) {
    entry.end = framed_;
    framed_payload_ = 0;
    ++framed_entries_;
  }
  return true;
}

void Transmitter::frame_batch() {
  staged_ = next_piece_ = record_size_ = 0;
  pieces_.clear();
  lent_pieces_.clear();
  record_ends_.clear();
  while (framed_entries_ < queue_.size() && (!crc_ || framed_ - written_ < max_batch) &&
         frame(queue_[framed_entries_])) {
  }
  record_ends_.push_back(pieces_.size());
}

[[gnu::noinline]] ssize_t Transmitter::write_records(int flags) {
  records_.clear();
  std::size_t first = next_piece_;
  for (const std::size_t end : record_ends_) {
    if (end > first) {
      msghdr& record = records_.emplace_back().msg_hdr;
      record.msg_iov = &pieces_[first];
      record.msg_iovlen = end - std::exchange(first, end);
    }
  }
  const int sent =
      ::sendmmsg(socket_, records_.data(), static_cast<unsigned>(records_.size()), flags);
  if (sent < 0) {
    return sent;
  }
  ssize_t size = 0;
  for (const mmsghdr& record : std::span(records_).first(static_cast<std::size_t>(sent))) {
    size += record.msg_len;
  }
  return size;
}

std::size_t Transmitter::write_batch() {
  const int flags = MSG_DONTWAIT | MSG_NOSIGNAL | (crc_ ? MSG_EOR : 0);
  const ssize_t sent = pieces_.size() == 1
                           ? ::send(socket_, pieces_[0].iov_base, pieces_[0].iov_len, flags)
                           : write_records(flags);
  if (sent < 0) {
    if (errno == EAGAIN || errno == EINTR) {
      return 0;
    }
    throw Failure(Errc::connection_lost, system_error("the connection was lost").text);
  }

  const auto size = static_cast<std::size_t>(sent);
  for (std::size_t left = size; left != 0;) {
    iovec& piece = pieces_[next_piece_];
    const std::size_t taken = std::min(left, piece.iov_len);
    piece = to_iovec(to_bytes(piece).subspan(taken));
    next_piece_ += piece.iov_len == 0 ? 1 : 0;
    left -= taken;
  }
  return size;
}

[[gnu::flatten, gnu::noinline]] bool Transmitter::pump() {
  const std::uint64_t before = written_;
  while (!queue_.empty()) {
    if (written_ == framed_) {
      frame_batch();
    }
    written_ += write_batch();
    for (; framed_entries_ != 0 && queue_.front().end <= written_; --framed_entries_) {
      read_responses_ -= queue_.front().message.operation == Operation::read_response ? 1 : 0;
      queue_.pop_front();
    }
    if (written_ != framed_) {
      break;
    }
  }
  return written_ != before;
}

[[gnu::noinline]] void Transmitter::terminate(Bytes payload) {
  if (written_ != framed_) {
    return;
  }
  queue_.clear();
  framed_entries_ = framed_payload_ = 0;
  push(Operation::terminate, payload);
  pump();
}

void Transmitter::follow(Handle source, const Move& move) {
  for (std::size_t i = 0; i < queue_.size(); ++i) {
    if (Message& message = queue_[i].message; message.source == source) {
      message.payload = move(message.payload);
    }
  }
  for (const auto& [index, handle] : lent_pieces_) {
    if (handle == source) {
      pieces_[index] = to_iovec(move(to_bytes(pieces_[index])));
    }
  }
}

std::optional<std::uint64_t> Transmitter::oldest_work() const {
  for (std::size_t i = 0; i < queue_.size(); ++i) {
    if (const std::uint64_t work = queue_[i].message.work; work != 0) {
      return work;
    }
  }
  return std::nullopt;
}

bool Transmitter::reads_from(Handle stag) const {
  for (std::size_t i = 0; read_responses_ != 0 && i < queue_.size(); ++i) {
    if (queue_[i].message.source == stag) {
      return true;
    }
  }
  return false;
}

}  // namespace rpcrdma::fabric::iwarp
