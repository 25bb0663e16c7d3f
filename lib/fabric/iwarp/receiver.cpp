#include "fabric/iwarp/receiver.hpp"

#include <poll.h>

#include <algorithm>

namespace rpcrdma::fabric::iwarp {
namespace {

/// A payload from this size on is worth a system call of its own.
constexpr std::size_t long_payload = 8 * kib;
/// So that one busy stream leaves time for others.
constexpr int max_reads_per_pump = 32;

[[noreturn, gnu::cold, gnu::noinline]] void violated(Cause cause) {
  throw Violation(cause);
}

void check(Crc32c crc, Bytes rest) {
  crc.add(rest.first(rest.size() - crc_size));
  if (!same(crc.field(), rest.last(crc_size))) {
    violated(Cause::bad_crc);
  }
}

/// For a recv() that has brought no bytes.
[[gnu::noinline]] void throw_unless_empty(ssize_t result) {
  if (result == 0) {
    throw Failure(Errc::connection_lost, "the peer closed the connection");
  }
  if (errno != EAGAIN) {
    throw Failure(Errc::connection_lost, system_error("the connection was lost").text);
  }
}

}  // namespace

void Receiver::open(bool crc) {
  crc_on_ = crc;
  buffer_ = std::make_unique_for_overwrite<std::array<std::byte, buffer_size>>();
}

void Receiver::parse(std::span<Completion> out, std::size_t& count) {
  if (is_in_long_) [[unlikely]] {
    if (!has_long_trailer()) {
      return;
    }
    count += end_long(out[count]) ? 1 : 0;
  }
  while (unparsed_.size() >= FpduView::min_size && count != out.size()) {
    const FpduView fpdu(unparsed_);
    if (fpdu.length() < untagged_header_size && fpdu.length() < fpdu.header_size()) {
      violated(Cause::bad_length);
    }
    const std::size_t size = fpdu.size();
    if (unparsed_.size() < size) [[unlikely]] {
      begin_partial(fpdu);
      return;
    }
    const Bytes whole = std::exchange(unparsed_, unparsed_.subspan(size)).first(size);
    if (crc_on_) {
      check({}, whole);
    }
    const MutableBytes room = placer_.begin(fpdu);
    copy(whole.subspan(fpdu.header_size(), room.size()), room);
    if (placer_.end(fpdu, room.size(), out[count])) {
      ++count;
    }
  }
}

[[gnu::noinline]] void Receiver::begin_partial(FpduView fpdu) {
  if (fpdu.length() < long_payload) {
    lookahead_ = std::max(lookahead_, fpdu.size() + min_lookahead);
    return;
  }
  if (unparsed_.size() < fpdu.header_size()) {
    return;
  }
  room_ = placer_.begin(fpdu);
  is_in_long_ = true;
  copy(fpdu.header(), header_);
  crc_ = {};
  if (crc_on_) {
    crc_.add(fpdu.header());
  }
  lookahead_ = fpdu.is_last() ? min_lookahead : trailer_size(fpdu.length()) + fpdu.header_size();
  const Bytes rest = unparsed_.subspan(fpdu.header_size());
  const std::size_t size = std::min(rest.size(), room_.size());
  copy(rest.first(size), room_);
  placed(size);
  unparsed_ = rest.subspan(size);
}

bool Receiver::has_long_trailer() const {
  return room_.empty() && unparsed_.size() >= trailer_size(FpduView(header_).length());
}

[[gnu::noinline]] bool Receiver::end_long(Completion& completion) {
  const FpduView fpdu(header_);
  const std::size_t size = trailer_size(fpdu.length());
  if (crc_on_) {
    check(crc_, unparsed_.first(size));
  }
  unparsed_ = unparsed_.subspan(size);
  is_in_long_ = false;
  return placer_.end(fpdu, fpdu.payload_size(), completion);
}

void Receiver::placed(std::size_t size) {
  if (crc_on_) {
    crc_.add(room_.first(size));
  }
  room_ = room_.subspan(size);
}

bool Receiver::writes_to(Handle stag) const {
  const FpduView fpdu(header_);
  return is_in_long_ && fpdu.operation() == Operation::write && fpdu.stag() == stag;
}

[[gnu::noinline]] ssize_t Receiver::read_in_place(MutableBytes ahead) {
  // Unlike recvmsg(), poll() does not take the socket's lock, which each arriving segment needs.
  if (pollfd input{socket_, POLLIN, 0}; has_overtaken_ && ::poll(&input, 1, 0) == 0) {
    errno = EAGAIN;
    return -1;
  }
  std::array pieces{to_iovec(room_), to_iovec(ahead)};
  msghdr message{};
  message.msg_iov = pieces.data();
  message.msg_iovlen = pieces.size();
  const ssize_t result = ::recvmsg(socket_, &message, MSG_DONTWAIT);
  has_overtaken_ = result < 0;
  return result;
}

bool Receiver::read() {
  const MutableBytes buffer = *buffer_;
  const std::size_t kept = unparsed_.size();
  MutableBytes ahead = buffer.first(lookahead_);
  if (kept != 0) [[unlikely]] {
    std::memmove(buffer.data(), unparsed_.data(), kept);
    unparsed_ = buffer.first(kept);
    ahead = buffer.subspan(kept, std::min(lookahead_, buffer_size - kept));
  }
  const ssize_t result = room_.empty() ? ::recv(socket_, ahead.data(), ahead.size(), MSG_DONTWAIT)
                                       : read_in_place(ahead);
  is_dry_ = true;
  if (result <= 0) {
    throw_unless_empty(result);
    return false;
  }
  auto size = static_cast<std::size_t>(result);
  if (!room_.empty()) [[unlikely]] {
    const std::size_t direct = std::min(size, room_.size());
    placed(direct);
    size -= direct;
  }
  unparsed_ = buffer.first(kept + size);
  if (size == ahead.size()) [[unlikely]] {
    is_dry_ = false;
    lookahead_ = std::clamp(8 * lookahead_, min_lookahead, buffer_size);  // until a long FPDU comes
  }
  return true;
}

bool Receiver::pump(std::span<Completion> out, std::size_t& count) {
  const std::size_t left_over = unparsed_.size();
  if (left_over == 0 && (is_dry_ || !read())) {
    return false;
  }
  for (int reads = left_over == 0 ? 1 : 0;; ++reads) {
    parse(out, count);
    if (count != 0) [[likely]] {
      return true;
    }
    if (is_dry_ || reads == max_reads_per_pump || !read()) {
      return reads != 0 || unparsed_.size() != left_over;
    }
  }
}

}  // namespace rpcrdma::fabric::iwarp
