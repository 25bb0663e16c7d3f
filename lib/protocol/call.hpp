#pragma once

#include <rpcrdma/transport.h>

#include <array>
#include <boost/intrusive/unordered_set.hpp>

#include "base/deadlines.hpp"
#include "protocol/call_plan.hpp"
#include "stats/timing.hpp"

namespace rpcrdma::protocol {

class Requester;

/// What the layer above keeps with a call. The protocol does not look at it.
struct CallHandle : rpcrdma_reply {
  void* owner = nullptr;
  void (*done)(void*, rpcrdma_reply*) = nullptr;
  void* context = nullptr;
  std::array<iovec, 4> piece_list{};
  stats::Timing timing;
};

/// One RPC, from CallQueue::draft() to CallQueue::release().
// NOLINTNEXTLINE(misc-multiple-inheritance)
struct Call : CallHandle, Timed {
  using Unlinks = boost::intrusive::link_mode<boost::intrusive::auto_unlink>;

  enum class Stage : std::uint8_t {
    /// For a connection, a credit or memory.
    waiting,
    sent,
    /// The reply is here, but the peer still has access.
    revoking,
    /// The fabric and the peer have nothing more to do with it.
    settled,
  };

  /// What has become of a reply that the server keeps until the call offers room for it.
  enum class Kept : std::uint8_t { no, needs_room, has_room };

  Call() : CallHandle{} {}

  /// Its exposures have been released.
  void drop_plan() {
    if (has_chunks) [[unlikely]] {
      source.clear();
      sink.clear();
      claim.shrink(0);
      awaited_overdraft = {};
      placed = written = 0;
      plan = {};
      has_chunks = false;
    }
  }

  // From the caller.
  Gather message;
  memory::Block staged;
  MutableBytes result_buffer;
  std::size_t max_reply = 0;

  // For the caller, once it is finished.
  Bytes first_item;
  std::size_t results_offset = 0;
  Error failure;
  Gather reply;

  // These lie together because a call that is released clears them all.

  /// As RPCRDMA_IN_ORDER, RPCRDMA_NO_REPLY, RPCRDMA_COUNT_REPLY and RPCRDMA_SHORT_REPLY.
  bool in_order = false;
  bool no_reply = false;
  bool counts_reply = false;
  bool short_reply = false;
  /// The peer says that it has run, and has no reply.
  bool has_run = false;
  /// It takes the primary path. Set only if there are several.
  bool is_pinned = false;
  /// The caller has given up a call with this XID, which the server may still be running.
  bool follows_original = false;
  /// The caller has its outcome. If it is still in flight, it is abandoned.
  bool finished = false;
  bool released = false;
  bool overdue = false;
  Kept kept = Kept::no;
  std::uint16_t transmissions = 0;
  /// With a longer Reply chunk, and under an XID that the caller never sees.
  std::uint16_t retries = 0;

  // What its header and its binding make of it.
  wire::RpcCall rpc;
  const binding::Procedure* procedure = nullptr;
  binding::Shape shape;
  /// Nothing but `max_message` bounds its bulk result.
  bool has_open_item = false;
  /// The longest reply that the caller takes.
  std::size_t reply_limit = 0;
  /// The marks for its credit field, if the peer knows them.
  std::uint32_t marks = 0;

  Stage stage = Stage::settled;
  /// `plan` has a chunk. Without one, all that belongs to chunks below is empty.
  bool has_chunks = false;
  /// Calls were submitted in this order.
  std::uint64_t sequence = 0;
  /// When it first left, if it had to wait for that.
  Time sent_at;
  /// The one that it is lent to, until it is settled or given back.
  Requester* requester = nullptr;
  Call* next_in_flight = nullptr;
  memory::SendQueue::Ticket last_send{};
  memory::BufferPool::Buffer received;
  Bytes inline_reply;

  ListHook by_stage;
  FifoHook by_finish;
  ListHook by_order;
  boost::intrusive::unordered_set_member_hook<Unlinks> by_xid_on_any_path;

  // How its chunks travel on the present connection. Exposures go before the memory they expose.
  CallPlan plan;
  memory::Quota::Claim claim;
  memory::Payload source;
  memory::Payload sink;
  Counter sink_bounce = nullptr;
  memory::Exposures exposures;
  memory::SendQueue::Ticket ticket{};
  /// What the server says that it has put into the chunk, and what the fabric has seen of that.
  std::size_t placed = 0;
  std::size_t written = 0;
  std::size_t kept_size = 0;
  /// While it needs room.
  ListHook by_room;
  Duration waited_for_room{};
  memory::Charge awaited_overdraft;
  Xid callers_xid{};
  std::array<std::byte, word_size> retry_xid{};
};

using Calls = List<Call, &Call::by_stage>;

struct XidHash {
  std::size_t operator()(Xid xid) const { return raw(xid) * 0x9e3779b97f4a7c15ULL >> 40; }
};

}  // namespace rpcrdma::protocol
