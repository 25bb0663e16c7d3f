#include "fabric/iwarp/mpa.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"

namespace rpcrdma::fabric::iwarp {
namespace {

constexpr std::size_t flags_at = 16;
constexpr std::size_t revision_at = 17;
constexpr std::size_t length_at = 18;
constexpr std::size_t frame_header_size = 20;
constexpr std::size_t enhancements_size = 4;
constexpr std::size_t max_private_data = 512;

constexpr unsigned markers_flag = 0x80;
constexpr unsigned crc_flag = 0x40;
constexpr unsigned reject_flag = 0x20;
constexpr unsigned enhanced_flag = 0x10;

/// Two flags stand above each of the depths.
constexpr unsigned high_flag = 0x8000;
constexpr unsigned low_flag = 0x4000;
constexpr std::uint16_t depth_mask = 0x3fff;
constexpr std::uint16_t not_negotiated = depth_mask;

Bytes key_of(StartFrame::Kind kind) {
  const std::string_view key =
      kind == StartFrame::Kind::request ? "MPA ID Req Frame" : "MPA ID Rep Frame";
  return std::as_bytes(std::span(key));
}

constexpr unsigned flag(bool set, unsigned bit) {
  return set ? bit : 0;
}

bool is_enhanced(Bytes frame) {
  return load<std::uint8_t>(frame, revision_at) == 2 &&
         (load<std::uint8_t>(frame, flags_at) & enhanced_flag) != 0;
}

}  // namespace

std::vector<std::byte> StartFrame::encode() const {
  const std::size_t length = (enhanced ? enhancements_size : 0) + private_data.size();
  std::vector<std::byte> frame(frame_header_size + length);
  copy(key_of(kind), frame);
  frame[flags_at] =
      static_cast<std::byte>(flag(markers, markers_flag) | flag(crc, crc_flag) |
                             flag(reject, reject_flag) | flag(enhanced.has_value(), enhanced_flag));
  frame[revision_at] = std::byte{revision};
  store(frame, length_at, static_cast<std::uint16_t>(length));
  if (enhanced) {
    const Enhancements& e = *enhanced;
    store(frame, frame_header_size,
          static_cast<std::uint16_t>(flag(e.peer_to_peer, high_flag) | flag(e.send_rtr, low_flag) |
                                     e.ird));
    store(frame, frame_header_size + 2,
          static_cast<std::uint16_t>(flag(e.write_rtr, high_flag) | flag(e.read_rtr, low_flag) |
                                     e.ord));
  }
  copy(private_data, std::span(frame).last(private_data.size()));
  return frame;
}

std::size_t StartFrame::measure(Kind kind, Bytes start) {
  const Bytes key = key_of(kind).first(std::min(start.size(), flags_at));
  if (!std::ranges::equal(key, start.first(key.size()))) {
    throw Failure(
        Errc::protocol_violation,
        fmt::format("the peer does not speak iWARP: it began with {}; check the port",
                    in_quotes({reinterpret_cast<const char*>(start.data()), start.size()})));
  }
  if (start.size() < frame_header_size) {
    return frame_header_size;
  }
  const unsigned revision = load<std::uint8_t>(start, revision_at);
  if (revision != 1 && revision != 2) {
    throw Failure(Errc::protocol_violation,
                  fmt::format("the peer speaks MPA revision {}, and we 1 and 2", revision));
  }
  const std::size_t length = load<std::uint16_t>(start, length_at);
  if (length > max_private_data || (is_enhanced(start) && length < enhancements_size)) {
    throw Failure(Errc::protocol_violation,
                  fmt::format("the peer's MPA frame cannot have {} bytes of private data", length));
  }
  return frame_header_size + length;
}

StartFrame StartFrame::decode(Kind kind, Bytes frame) {
  const unsigned flags = load<std::uint8_t>(frame, flags_at);
  StartFrame out{.kind = kind,
                 .markers = (flags & markers_flag) != 0,
                 .crc = (flags & crc_flag) != 0,
                 .reject = (flags & reject_flag) != 0,
                 .revision = load<std::uint8_t>(frame, revision_at)};
  Bytes rest = frame.subspan(frame_header_size);
  if (is_enhanced(frame)) {
    const auto first = load<std::uint16_t>(rest);
    const auto second = load<std::uint16_t>(rest, 2);
    out.enhanced = {.ird = static_cast<std::uint16_t>(first & depth_mask),
                    .ord = static_cast<std::uint16_t>(second & depth_mask),
                    .peer_to_peer = (first & high_flag) != 0,
                    .send_rtr = (first & low_flag) != 0,
                    .write_rtr = (second & high_flag) != 0,
                    .read_rtr = (second & low_flag) != 0};
    rest = rest.subspan(enhancements_size);
  }
  out.private_data.assign(rest.begin(), rest.end());
  return out;
}

std::uint16_t StartFrame::reads_allowed() const {
  // Without the enhancements nothing is known, and one is what any peer that offers chunks takes.
  return enhanced ? std::min(enhanced->ird, read_depth) : 1;
}

bool StartFrame::wants_too_many_reads() const {
  return enhanced && enhanced->ord != not_negotiated && enhanced->ord > read_depth;
}

StartFrame make_request(bool crc, Bytes private_data) {
  // Enhanced, because Linux's NFS server refuses a client whose IRD it does not learn. Peer to
  // peer, because Intel's adapters reset a connection that is not.
  return {.crc = crc,
          .enhanced =
              Enhancements{
                  .ird = read_depth, .ord = read_depth, .peer_to_peer = true, .write_rtr = true},
          .private_data = {private_data.begin(), private_data.end()}};
}

StartFrame make_reply(const StartFrame& request, bool crc, Bytes private_data) {
  StartFrame reply{.kind = StartFrame::Kind::reply,
                   .crc = crc || request.crc,
                   .revision = request.revision,
                   .private_data = {private_data.begin(), private_data.end()}};
  if (!request.enhanced) {
    return reply;
  }
  const Enhancements& asked = *request.enhanced;
  Enhancements& given = reply.enhanced.emplace();
  given.ird = asked.ord == not_negotiated ? not_negotiated : std::min(asked.ord, read_depth);
  given.ord = asked.ird == not_negotiated ? not_negotiated : request.reads_allowed();
  if (asked.peer_to_peer) {
    given.peer_to_peer = true;
    given.read_rtr = asked.read_rtr && !asked.write_rtr;
    given.send_rtr = asked.send_rtr && !asked.write_rtr && !asked.read_rtr;
    given.write_rtr = !given.read_rtr && !given.send_rtr;
    given.ird = std::max<std::uint16_t>(given.ird, given.read_rtr ? 1 : 0);
  }
  return reply;
}

}  // namespace rpcrdma::fabric::iwarp
