#pragma once

#include <rpcrdma/transport.h>

#include <array>
#include <boost/intrusive/set_hook.hpp>
#include <boost/intrusive/unordered_set.hpp>

#include "protocol/call_plan.hpp"

namespace rpcrdma::protocol {

class Requester;

/// What the layer above keeps with a call. The protocol does not look at it.
struct CallHandle : rpcrdma_reply {
  void* owner = nullptr;
  void (*done)(void*, rpcrdma_reply*) = nullptr;
  void* context = nullptr;
  std::array<iovec, 4> piece_list{};
};

/// One RPC, from CallQueue::draft() to CallQueue::release().
struct Call : CallHandle, Immovable {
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

  Call() : CallHandle{} {}

  [[nodiscard]] bool has_chunks() const { return plan && plan->has_chunks(); }
  /// Its exposures have been released.
  void drop_plan() {
    if (has_chunks()) {
      source.clear();
      sink.clear();
      claim.shrink(0);
      placed = written = 0;
    }
    plan.reset();
  }

  // From the caller.
  Gather message;
  memory::Block staged;
  MutableBytes result_buffer;
  std::size_t max_reply = 0;
  Time deadline = never;
  /// As RPCRDMA_IN_ORDER, RPCRDMA_NO_REPLY and RPCRDMA_COUNT_REPLY.
  bool in_order = false;
  bool no_reply = false;
  bool counts_reply = false;

  // For the caller, once it is finished.
  Error failure;
  Gather reply;
  Bytes first_item;
  std::size_t results_offset = 0;
  /// The peer says that it has run, and has no reply.
  bool has_run = false;

  // What the binding makes of it.
  wire::RpcCall rpc;
  const binding::Procedure* procedure = nullptr;
  binding::Shape shape;

  // A retry with a longer Reply chunk goes under an XID that the caller never sees.
  Xid callers_xid{};
  std::array<std::byte, word_size> retry_xid{};
  unsigned retries = 0;

  // How it travels on the present connection. Exposures go before the memory that they expose.
  std::optional<CallPlan> plan;
  memory::Quota::Claim claim;
  memory::Payload source;
  memory::Payload sink;
  Counter sink_bounce = nullptr;
  memory::Exposures exposures;
  memory::SendQueue::Ticket ticket{};

  // What came back.
  memory::BufferPool::Buffer received;
  Bytes inline_reply;
  /// What the server says that it has put into the chunk, and what the fabric has seen of that.
  std::size_t placed = 0;
  std::size_t written = 0;

  /// Calls were submitted in this order.
  std::uint64_t sequence = 0;
  /// The one that it is lent to, until it is settled or given back.
  Requester* requester = nullptr;
  /// It takes the primary path. Set only if there are several.
  bool is_pinned = false;
  /// The caller has given up a call with this XID, which the server may still be running.
  bool follows_original = false;
  Stage stage = Stage::settled;
  /// The caller has its outcome. If it is still in flight, it is abandoned.
  bool finished = false;
  bool released = false;
  bool overdue = false;
  std::uint8_t transmissions = 0;

  ListHook by_stage;
  ListHook by_finish;
  ListHook by_order;
  boost::intrusive::set_member_hook<Unlinks> by_deadline;
  boost::intrusive::unordered_set_member_hook<Unlinks> by_xid;
  boost::intrusive::unordered_set_member_hook<Unlinks> by_xid_on_any_path;
};

using Calls = List<Call, &Call::by_stage>;

struct XidOfCall {
  using type = Xid;
  Xid operator()(const Call& call) const { return call.rpc.xid; }
};
struct XidHash {
  std::size_t operator()(Xid xid) const { return raw(xid) * 0x9e3779b97f4a7c15ULL >> 40; }
};
/// Its buckets are a power of two.
template <auto hook>
using CallsByXid = boost::intrusive::unordered_multiset<
    Call, boost::intrusive::member_hook<Call, decltype(Call::by_xid), hook>,
    boost::intrusive::constant_time_size<false>, boost::intrusive::key_of_value<XidOfCall>,
    boost::intrusive::hash<XidHash>, boost::intrusive::power_2_buckets<true>>;

}  // namespace rpcrdma::protocol
