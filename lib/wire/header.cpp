#include "wire/header.hpp"

#include <algorithm>

#include "wire/xdr.hpp"

namespace rpcrdma::wire {
namespace {

constexpr std::size_t fixed_size = 4 * word_size;
constexpr std::size_t segment_size = 16;
constexpr std::size_t version_offset = word_size;
constexpr std::size_t credit_offset = 2 * word_size;
/// In RDMA_MSG without chunks, all from the procedure on is zeroes.
constexpr std::size_t procedure_offset = 3 * word_size;
/// FreeBSD's client takes a shorter message for corruption, and resends its call on a new
/// connection without end. So zeroes follow the errors of RFC 8166.
constexpr std::size_t padded_error_size = 9 * word_size;

void decode_fixed(Reader& in, Header& header) {
  const auto [xid, version, credit, procedure] = in.words<4>();
  header.xid = Xid{xid};
  header.version = version;
  header.credit = credit;
  header.procedure = Procedure{procedure};
}

/// The word before each list entry, and before optional data.
bool present(Reader& in) {
  const std::uint32_t flag = in.word();
  if (flag > 1) {
    in.fail();
  }
  return flag == 1;
}

Segment decode_segment(Reader& in) {
  return {.handle = Handle{in.word()}, .length = Length{in.word()}, .offset = in.hyper()};
}

/// False if it has more segments than are left.
bool decode_chunk(Reader& in, Chunk& chunk, std::size_t& segments_left) {
  const std::size_t count = in.word();
  if (count > in.left() / segment_size) {
    in.fail();
    return true;
  }
  if (count > segments_left) {
    return false;
  }
  segments_left -= count;
  for (std::size_t i = 0; i < count; ++i) {
    chunk.push_back(decode_segment(in));
  }
  return true;
}

Verdict decode_lists(Reader& in, Header& header, Limits left) {
  while (present(in)) {
    const std::uint32_t position = in.word();
    if (position % word_size != 0) {
      return Verdict::bad_header;
    }
    if (left.segments-- == 0) {
      return Verdict::over_limit;
    }
    header.read_list.push_back({position, decode_segment(in)});
  }
  while (present(in)) {
    if (left.write_chunks-- == 0 ||
        !decode_chunk(in, header.write_list.emplace_back(), left.segments)) {
      return Verdict::over_limit;
    }
  }
  header.has_reply_chunk = present(in);
  if (header.has_reply_chunk && !decode_chunk(in, header.reply_chunk, left.segments)) {
    return Verdict::over_limit;
  }
  const bool has_message = header.procedure == Procedure::msg || header.has_chunks();
  return in.ok() && has_message ? Verdict::valid : Verdict::bad_header;
}

bool decode_error(Reader& in, Header& header) {
  header.error = ErrorCode{in.word()};
  if (header.error == ErrorCode::vers) {
    header.lowest_version = in.word();
    header.highest_version = in.word();
    return in.ok();
  }
  if (header.error == ErrorCode::kept) {
    header.kept_size = Length{in.word()};
    return in.ok() && header.version == version_one;
  }
  return (header.error == ErrorCode::chunk || header.error == ErrorCode::no_reply) &&
         header.version == version_one;
}

Verdict decode_body(Reader& in, Header& header, Limits limits) {
  // ERR_CHUNK may be only 20 bytes long, so it is exempt from the rule about short messages.
  if (header.procedure == Procedure::error) {
    return decode_error(in, header) ? Verdict::valid : Verdict::discard;
  }
  if (in.position() + in.left() < min_header_size) {
    return Verdict::discard;
  }
  if (header.version != version_one) {
    return Verdict::bad_version;
  }
  switch (header.procedure) {
    case Procedure::msg:
    case Procedure::nomsg:
      return decode_lists(in, header, limits);
    case Procedure::done:
      return Verdict::discard;
    default:
      return Verdict::bad_header;
  }
}

void encode_segment(Writer& out, const Segment& segment) {
  out.word(raw(segment.handle));
  out.word(raw(segment.length));
  out.hyper(segment.offset);
}

void encode_chunk(Writer& out, const Chunk& chunk) {
  out.word(static_cast<std::uint32_t>(chunk.size()));
  for (const Segment& segment : chunk) {
    encode_segment(out, segment);
  }
}

}  // namespace

std::size_t size_of(const Chunk& chunk) {
  std::size_t size = 0;
  for (const Segment& segment : chunk) {
    size += to_size(segment.length);
  }
  return size;
}

bool is_bare(Bytes message) {
  return message.size() >= min_header_size &&
         load<std::uint32_t>(message, version_offset) == version_one &&
         (load<std::uint64_t>(message, procedure_offset) |
          load<std::uint64_t>(message, procedure_offset + 8)) == 0;
}

Xid xid_of(Bytes message) {
  return Xid{load<std::uint32_t>(message)};
}

std::uint32_t credit_of(Bytes message) {
  return load<std::uint32_t>(message, credit_offset);
}

Decoded decode(Bytes message, Header& header, Limits limits) {
  header.clear_chunks();
  Reader in(message);
  decode_fixed(in, header);
  const Verdict verdict = decode_body(in, header, limits);
  const bool has_payload = verdict == Verdict::valid && header.procedure == Procedure::msg;
  return {verdict, has_payload ? message.last(in.left()) : Bytes{}};
}

std::size_t encoded_size(const Header& header) {
  if (header.procedure == Procedure::error) {
    if (header.error == ErrorCode::vers || header.error == ErrorCode::chunk) {
      return padded_error_size;
    }
    return fixed_size + (header.error == ErrorCode::kept ? 2 : 1) * word_size;
  }
  std::size_t size = min_header_size + header.read_list.size() * read_segment_size;
  for (const Chunk& chunk : header.write_list) {
    size += 2 * word_size + chunk.size() * segment_size;
  }
  if (header.has_reply_chunk) {
    size += word_size + header.reply_chunk.size() * segment_size;
  }
  return size;
}

MutableBytes encode(const Header& header, MutableBytes room) {
  Writer out(room);
  out.word(raw(header.xid));
  out.word(header.version);
  out.word(header.credit);
  out.word(raw(header.procedure));
  if (header.procedure == Procedure::error) {
    out.word(raw(header.error));
    if (header.error == ErrorCode::vers) {
      out.word(header.lowest_version);
      out.word(header.highest_version);
    } else if (header.error == ErrorCode::kept) {
      out.word(raw(header.kept_size));
    }
    const std::size_t size = encoded_size(header);
    std::ranges::fill(room.first(size).subspan(room.size() - out.rest().size()), std::byte{});
    return room.subspan(size);
  }
  for (const ReadSegment& segment : header.read_list) {
    out.word(1);
    out.word(segment.position);
    encode_segment(out, segment.target);
  }
  out.word(0);
  for (const Chunk& chunk : header.write_list) {
    out.word(1);
    encode_chunk(out, chunk);
  }
  out.word(0);
  out.word(header.has_reply_chunk ? 1 : 0);
  if (header.has_reply_chunk) {
    encode_chunk(out, header.reply_chunk);
  }
  return out.rest();
}

MutableBytes encode_bare(Xid xid, std::uint32_t credit, MutableBytes room) {
  Writer out(room);
  out.word(raw(xid));
  out.word(version_one);
  out.word(credit);
  return copy(std::array<std::byte, min_header_size - procedure_offset>{}, out.rest());
}

}  // namespace rpcrdma::wire
