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
/// The socket copies a batch while computing its CRCs has it in the cache still. It is locked
/// meanwhile, and TCP's pacing, as BBR uses it, cannot send.
constexpr std::size_t max_batch = 256 * kib;

constexpr std::size_t fpdu_size_for(bool tagged, std::size_t payload) {
  return header_size(tagged) + padded(payload) + crc_size;
}

/// For a send() that has taken nothing.
[[gnu::noinline]] std::size_t throw_unless_full() {
  if (errno != EAGAIN && errno != EINTR) {
    throw Failure(Errc::connection_lost, system_error("the connection was lost").text);
  }
  return 0;
}

}  // namespace

void Transmitter::open(bool crc) {
  crc_ = crc;
  flags_ |= crc ? MSG_EOR : 0;
  stage_ = std::make_unique_for_overwrite<std::array<std::byte, stage_size>>();
  learn_segment_size();
  begin_batch();
}

[[gnu::noinline]] void Transmitter::learn_segment_size() {
  constexpr std::size_t min_fpdu_size = 136;  // RFC 5044, section 4.5
  int size = 0;
  socklen_t length = sizeof size;
  const bool known = ::getsockopt(socket_, IPPROTO_TCP, TCP_MAXSEG, &size, &length) == 0;
  segment_size_ = known ? static_cast<std::size_t>(size) : max_fpdu_size;
  fpdu_size_ = std::clamp(segment_size_ - segment_size_ % word_size, min_fpdu_size, max_fpdu_size);
  max_direct_ = crc_ ? std::min(stage_size, segment_size_) : stage_size;
  max_direct_payload_ = std::min(max_copied, fpdu_size_ - fpdu_size_for(false, 0));
}

void Transmitter::send(Operation operation, Bytes payload, Handle stag, std::uint64_t work) {
  if (payload.size() > max_direct_payload_ ||
      staged_ + fpdu_size_for(false, payload.size()) > direct_limit_) [[unlikely]] {
    push(operation, payload, stag).work = work;
    return;
  }
  if (staged_ == 0) {
    direct_work_ = work;
  }
  stage_fpdu({.operation = operation, .stag = stag, .msn = ++last_msn_[raw(Queue::send)]}, payload);
}

[[gnu::noinline]] Message& Transmitter::push(Operation operation, Bytes payload, Handle stag,
                                             std::uint64_t offset) {
  if (payload.size() > std::max(fpdu_size_, 16 * kib)) {
    learn_segment_size();  // it changes with the path, and grows with the peer's window
  }
  // Field by field: copying a structure that has just been written stalls the processor.
  Entry& entry = queue_.extend();
  direct_limit_ = 0;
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

void Transmitter::begin_batch() {
  staged_ = written_ = 0;
  direct_limit_ = queue_.empty() ? max_direct_ : 0;
}

MutableBytes Transmitter::stage(std::size_t size) {
  return MutableBytes(*stage_).subspan(std::exchange(staged_, staged_ + size), size);
}

void Transmitter::stage_fpdu(const FpduHeader& header, Bytes payload) {
  const MutableBytes fpdu = stage(fpdu_size_for(header.tagged, payload.size()));
  const MutableBytes summed = fpdu.first(fpdu.size() - crc_size);
  // The padding and the CRC field. The header or the payload may cover the first of these words.
  store(fpdu.last(word_size + crc_size), 0, std::uint64_t{0});
  header.encode(fpdu, payload.size());
  copy(payload, fpdu.subspan(header_size(header.tagged)));
  if (crc_) {
    Crc32c crc;
    crc.add(summed);
    copy(crc.field(), fpdu.last(crc_size));
  }
}

void Transmitter::end_staged_piece() {
  if (piece_start_ != staged_) {
    pieces_.push_back(to_iovec(Bytes(*stage_).subspan(piece_start_, staged_ - piece_start_)));
    piece_start_ = staged_;
  }
}

void Transmitter::lend_fpdu(const FpduHeader& header, Bytes payload, Handle source) {
  const MutableBytes front = stage(header_size(header.tagged));
  header.encode(front, payload.size());
  end_staged_piece();
  lent_pieces_.emplace_back(pieces_.size(), source);
  pieces_.push_back(to_iovec(payload));
  lent_ += payload.size();

  const MutableBytes trailer = stage(trailer_size(payload.size()));
  Crc32c crc;
  if (crc_) {
    crc.add(front);
    crc.add(payload);
    crc.add(padding_for(payload.size()));
  }
  copy(crc.field(), copy(padding_for(payload.size()), trailer));
}

bool Transmitter::frame(Entry& entry) {
  const Message& message = entry.message;
  const bool tagged = is_tagged(message.operation);
  const Bytes whole =
      message.operation == Operation::read_request ? message.request : message.payload;
  const Bytes left = whole.subspan(framed_payload_);
  const Bytes payload = left.first(std::min(left.size(), fpdu_size_ - fpdu_size_for(tagged, 0)));
  const std::size_t size = fpdu_size_for(tagged, payload.size());
  const bool copied = payload.size() <= max_copied;
  if (staged_ + size - (copied ? 0 : payload.size()) > stage_size ||
      pieces_.size() + 4 > max_pieces) {
    return false;
  }

  // No FPDU straddles two TCP segments (RFC 5044, section 5.1). Only a peer that checks CRCs
  // is known to care: Linux's siw fails when the trailer is split.
  if (crc_ && record_size_ != 0 && record_size_ % segment_size_ + size > segment_size_) {
    end_staged_piece();
    record_ends_.push_back(pieces_.size());
    record_size_ = 0;
  }
  record_size_ += size;

  const FpduHeader header{.operation = message.operation,
                          .tagged = tagged,
                          .last = payload.size() == left.size(),
                          .stag = message.stag,
                          .offset = message.offset + framed_payload_,
                          .queue = queue_of(message.operation),
                          .msn = entry.msn};
  if (copied) {
    stage_fpdu(header, payload);
  } else {
    lend_fpdu(header, payload, message.source);
  }
  framed_payload_ += payload.size();
  if (header.last) {
    entry.end = staged_ + lent_;
    framed_payload_ = 0;
    ++framed_entries_;
  }
  return true;
}

void Transmitter::frame_queue() {
  piece_start_ = written_;
  direct_end_ = record_size_ = staged_;
  lent_ = next_piece_ = 0;
  record_ends_.clear();
  while (framed_entries_ < queue_.size() && staged_ + lent_ < max_batch &&
         frame(queue_[framed_entries_])) {
  }
  end_staged_piece();
  record_ends_.push_back(pieces_.size());
}

std::size_t Transmitter::write_pieces() {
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
      ::sendmmsg(socket_, records_.data(), static_cast<unsigned>(records_.size()), flags_);
  if (sent < 0) {
    return throw_unless_full();
  }
  std::size_t size = 0;
  for (const mmsghdr& record : std::span(records_).first(static_cast<std::size_t>(sent))) {
    size += record.msg_len;
  }
  for (std::size_t left = size; left != 0;) {
    iovec& piece = pieces_[next_piece_];
    const std::size_t taken = std::min(left, piece.iov_len);
    piece = to_iovec(to_bytes(piece).subspan(taken));
    next_piece_ += piece.iov_len == 0 ? 1 : 0;
    left -= taken;
  }
  return size;
}

[[gnu::flatten, gnu::noinline]] bool Transmitter::pump_queue() {
  bool moved = false;
  while (!queue_.empty()) {
    if (pieces_.empty()) {
      frame_queue();
    }
    const std::size_t size = write_pieces();
    moved |= size != 0;
    written_ += size;
    for (; framed_entries_ != 0 && queue_.front().end <= written_; --framed_entries_) {
      read_responses_ -= queue_.front().message.operation == Operation::read_response ? 1 : 0;
      queue_.pop_front();
    }
    if (written_ != staged_ + lent_) {
      break;
    }
    pieces_.clear();
    lent_pieces_.clear();
    begin_batch();
  }
  return moved;
}

bool Transmitter::pump() {
  if (!queue_.empty()) [[unlikely]] {
    return pump_queue();
  }
  const Bytes rest = Bytes(*stage_).subspan(written_, staged_ - written_);
  const ssize_t sent = ::send(socket_, rest.data(), rest.size(), flags_);
  if (sent == std::ssize(rest)) [[likely]] {
    staged_ = written_ = 0;
    return true;
  }
  written_ += sent >= 0 ? static_cast<std::size_t>(sent) : throw_unless_full();
  return sent > 0;
}

[[gnu::noinline]] void Transmitter::terminate(Bytes payload) {
  if (written_ != 0) {
    return;
  }
  queue_.clear();
  pieces_.clear();
  lent_pieces_.clear();
  framed_entries_ = framed_payload_ = staged_ = 0;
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

[[gnu::noinline]] std::optional<std::uint64_t> Transmitter::oldest_work() const {
  if (written_ < (pieces_.empty() ? staged_ : direct_end_)) {
    return direct_work_;
  }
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
