#pragma once

#include <rpcrdma/transport.h>

#include <array>
#include <boost/intrusive/set_hook.hpp>
#include <boost/intrusive/unordered_set_hook.hpp>

#include "protocol/call_plan.hpp"

namespace rpcrdma::protocol {

/// What the layer above keeps with a call. The protocol does not look at it.
struct CallHandle : rpcrdma_reply {
  void* owner = nullptr;
  void (*done)(void*, rpcrdma_reply*) = nullptr;
  void* context = nullptr;
  std::array<iovec, 4> piece_list{};
};

/// One RPC, from Requester::draft() to Requester::release().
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

  Stage stage = Stage::settled;
  /// The caller has its outcome. If it is still in flight, it is abandoned.
  bool finished = false;
  bool released = false;
  bool overdue = false;
  std::uint8_t transmissions = 0;

  ListHook by_stage;
  ListHook by_finish;
  boost::intrusive::set_member_hook<Unlinks> by_deadline;
  boost::intrusive::unordered_set_member_hook<Unlinks> by_xid;
};

}  // namespace rpcrdma::protocol
