// The transport header of RPC-over-RDMA version 1 (RFC 8166, section 4).
#pragma once

#include <boost/container/small_vector.hpp>
#include <vector>

#include "base/bytes.hpp"
#include "base/types.hpp"

namespace rpcrdma::wire {

inline constexpr std::uint32_t version_one = 1;

/// RDMA_MSG with three empty chunk lists.
inline constexpr std::size_t min_header_size = 28;
/// What one more segment adds to a Read list.
inline constexpr std::size_t read_segment_size = 24;

enum class Procedure : std::uint32_t { msg = 0, nomsg = 1, msgp = 2, done = 3, error = 4 };
enum class ErrorCode : std::uint32_t {
  vers = 1,
  chunk = 2,
  /// Only with Features::no_reply: the call has run, and this returns its credit.
  no_reply = 0x8000'0001,
  /// Only with Features::any_size: the reply has `kept_size` bytes, and waits for room.
  kept = 0x8000'0002,
};

// Marks in the credit field of a call. Each is used only with the feature of its name.

/// The call wants no reply.
inline constexpr std::uint32_t no_reply_mark = 0x8000'0000;
/// A reply that does not fit is to be kept.
inline constexpr std::uint32_t any_size_mark = 0x4000'0000;
/// The message is no call, and the transport answers it.
inline constexpr std::uint32_t probe_mark = 0x2000'0000;
/// The caller still waits for an earlier call on this connection.
inline constexpr std::uint32_t overlap_mark = 0x1000'0000;

/// Segments with the same position make up one Read chunk.
struct ReadSegment {
  std::uint32_t position = 0;
  Segment target;

  bool operator==(const ReadSegment&) const = default;
};

/// A Write chunk or the Reply chunk.
using Chunk = boost::container::small_vector<Segment, 4>;

std::size_t size_of(const Chunk& chunk);

/// Keeps its capacity when it is cleared or decoded into, so that reuse does not allocate.
struct Header {
  Xid xid{};
  std::uint32_t version = version_one;
  std::uint32_t credit = 0;
  Procedure procedure = Procedure::msg;

  std::vector<ReadSegment> read_list;
  std::vector<Chunk> write_list;
  bool has_reply_chunk = false;
  Chunk reply_chunk;

  ErrorCode error = ErrorCode::chunk;
  std::uint32_t lowest_version = version_one;
  std::uint32_t highest_version = version_one;
  Length kept_size{};

  void clear_chunks() {
    read_list.clear();
    write_list.clear();
    has_reply_chunk = false;
    reply_chunk.clear();
  }

  [[nodiscard]] bool has_chunks() const {
    return !read_list.empty() || !write_list.empty() || has_reply_chunk;
  }

  bool operator==(const Header&) const = default;
};

/// What section 4.5 has a receiver do with a message.
enum class Verdict : std::uint8_t {
  valid,
  /// Too short to trust, RDMA_DONE, or an RDMA_ERROR that does not decode: never answered.
  discard,
  /// A responder answers these three with RDMA_ERROR; the four fixed fields are decoded.
  bad_version,
  bad_header,
  over_limit,
};

/// Decoding stops at these, before it has made room for more.
struct Limits {
  std::size_t write_chunks = SIZE_MAX;
  std::size_t segments = SIZE_MAX;
};

struct Decoded {
  Verdict verdict;
  /// The inline part of the RPC message.
  Bytes payload;
};

/// Whether the header is RDMA_MSG without chunks, as most are. The payload of such a message starts
/// at `min_header_size`.
bool is_bare(Bytes message);
Xid xid_of(Bytes message);
std::uint32_t credit_of(Bytes message);

/// Time and memory are linear in the size of `message`, whatever counts it claims.
Decoded decode(Bytes message, Header& header, Limits limits = {});

std::size_t encoded_size(const Header& header);
/// `room` holds at least encoded_size(); returns what is left of it.
MutableBytes encode(const Header& header, MutableBytes room);
/// The same for RDMA_MSG without chunks, which takes `min_header_size`.
MutableBytes encode_bare(Xid xid, std::uint32_t credit, MutableBytes room);

}  // namespace rpcrdma::wire
