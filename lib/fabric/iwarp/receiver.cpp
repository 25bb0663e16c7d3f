#include "fabric/iwarp/receiver.hpp"

#include <algorithm>

namespace rpcrdma::fabric::iwarp {
namespace {

/// A payload from this size on is worth a system call of its own.
constexpr std::size_t long_payload = 8 * kib;
/// So that one busy stream leaves time for others.
constexpr int max_reads_per_pump = 32;

void check(Crc32c crc, Bytes rest) {
  crc.add(rest.first(rest.size() - crc_size));
  if (!same(crc.field(), rest.last(crc_size))) {
    throw Violation(Cause::bad_crc);
  }
}

}  // namespace

Receiver::Receiver(int socket, bool crc, Placer& placer)
    : socket_(socket),
      crc_on_(crc),
      placer_(placer),
      buffer_(std::make_unique_for_overwrite<std::array<std::byte, buffer_size>>()) {}

bool Receiver::parse_header() {
  if (unparsed_.size() <= length_size) {
    return false;
  }
  const std::size_t size = header_size(FpduHeader::starts_tagged(unparsed_));
  const std::size_t length = length_size + load<std::uint16_t>(unparsed_);
  if (length < size) {
    throw Violation(Cause::bad_length);
  }
  const std::size_t whole = padded(length) + crc_size;
  const bool is_long = length >= long_payload;
  if (unparsed_.size() < (is_long ? size : whole)) {
    lookahead_ = std::max(lookahead_, is_long ? 0 : whole + min_lookahead);
    return false;
  }

  crc_.reset();
  if (crc_on_ && unparsed_.size() >= whole) {
    check({}, unparsed_.first(whole));
  } else if (crc_on_) {
    crc_.emplace().add(unparsed_.first(size));
  }
  room_ = placer_.begin(unparsed_.first(size));
  unparsed_ = unparsed_.subspan(size);
  part_ = Part::payload;
  if (is_long) {
    lookahead_ = placer_.header().last ? min_lookahead : trailer_size(length) + size;
  }
  return true;
}

void Receiver::placed(std::size_t size) {
  if (crc_) {
    crc_->add(room_.first(size));
  }
  room_ = room_.subspan(size);
}

bool Receiver::parse_payload() {
  const std::size_t size = std::min(unparsed_.size(), room_.size());
  copy(unparsed_.first(size), room_);
  unparsed_ = unparsed_.subspan(size);
  placed(size);
  if (room_.empty()) {
    part_ = Part::trailer;
  }
  return room_.empty();
}

bool Receiver::parse_trailer(std::span<Completion>& out) {
  const std::size_t size = trailer_size(placer_.header().payload_size);
  if (unparsed_.size() < size) {
    return false;
  }
  if (crc_) {
    check(*crc_, unparsed_.first(size));
  }
  unparsed_ = unparsed_.subspan(size);
  part_ = Part::header;
  if (placer_.end(out.front())) {
    out = out.subspan(1);
  }
  return true;
}

bool Receiver::parse(std::span<Completion>& out) {
  const std::size_t before = unparsed_.size();
  while (!out.empty() && (part_ != Part::header || parse_header()) &&
         (part_ != Part::payload || parse_payload()) && parse_trailer(out)) {
  }
  return unparsed_.size() != before;
}

Receiver::Outcome Receiver::read() {
  const MutableBytes buffer = *buffer_;
  const std::size_t kept = unparsed_.size();
  if (kept != 0) {
    std::memmove(buffer.data(), unparsed_.data(), kept);
  }
  unparsed_ = buffer.first(kept);

  const MutableBytes ahead = buffer.subspan(kept, std::min(lookahead_, buffer_size - kept));
  ssize_t result = 0;
  if (room_.empty()) {
    result = ::recv(socket_, ahead.data(), ahead.size(), MSG_DONTWAIT);
  } else {
    std::array pieces{to_iovec(room_), to_iovec(ahead)};
    msghdr message{};
    message.msg_iov = pieces.data();
    message.msg_iovlen = pieces.size();
    result = ::recvmsg(socket_, &message, MSG_DONTWAIT);
  }
  if (result == 0) {
    throw Failure(Errc::connection_lost, "the peer closed the connection");
  }
  if (result < 0) {
    if (errno == EAGAIN) {
      return Outcome::nothing;
    }
    throw Failure(Errc::connection_lost, system_error("the connection was lost").text);
  }

  const auto size = static_cast<std::size_t>(result);
  const std::size_t direct = std::min(size, room_.size());
  placed(direct);
  unparsed_ = buffer.first(kept + size - direct);
  if (size - direct < ahead.size()) {
    return Outcome::all_there_was;
  }
  lookahead_ = std::clamp(8 * lookahead_, min_lookahead, buffer_size);  // until a long FPDU comes
  return Outcome::maybe_more;
}

bool Receiver::pump(std::span<Completion>& out) {
  const std::size_t room = out.size();
  bool moved = !unparsed_.empty() && parse(out);
  for (int reads = 0; !is_dry_ && out.size() == room && reads < max_reads_per_pump; ++reads) {
    const Outcome outcome = read();
    is_dry_ = outcome != Outcome::maybe_more;
    if (outcome != Outcome::nothing) {
      moved = true;
      parse(out);
    }
  }
  return moved;
}

}  // namespace rpcrdma::fabric::iwarp
