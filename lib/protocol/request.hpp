#pragma once

#include <rpcrdma/transport.h>

#include "binding/walker.hpp"
#include "protocol/resources.hpp"
#include "stats/timing.hpp"

namespace rpcrdma::protocol {

/// What the layer above keeps with a request. The protocol does not look at it.
struct RequestHandle : rpcrdma_request {
  void* owner = nullptr;
  void (*done)(void*, int) = nullptr;
  void* context = nullptr;
  stats::Timing timing;
};

/// One call from the peer, from its arrival until its reply has left.
struct Request : RequestHandle, Immovable {
  Request() : RequestHandle{} {}

  [[nodiscard]] bool wants_no_reply() const { return (marks & wire::no_reply_mark) != 0; }
  [[nodiscard]] bool takes_any_size() const { return (marks & wire::any_size_mark) != 0; }
  [[nodiscard]] bool overlaps() const { return (marks & wire::overlap_mark) != 0; }

  // For the handler.
  Bytes message;
  wire::RpcCall rpc;
  std::size_t arguments_offset = 0;

  /// As it arrived, without its marks, and later as it goes back: the reply echoes its chunks.
  wire::Header header;
  /// From its credit field.
  std::uint32_t marks = 0;
  /// Whether anything that belongs to chunks has to be cleared when it is released.
  bool had_chunks = false;
  memory::BufferPool::Buffer received;
  /// For `assembly`, and for as long a reply as the call has made room for.
  memory::Quota::Claim claim;
  /// The whole call, if some of it came in Read chunks.
  memory::Block assembly;
  std::size_t whole_size = 0;
  /// Those chunks, except the one at position zero.
  binding::Items read_chunks;
  const binding::Procedure* binding = nullptr;

  /// The reply without the items that go in Write chunks.
  Gather stream;
  /// The whole reply, while it waits for the caller to offer room, and how long it has waited.
  /// Few requests ever have one, and each connection keeps a request for each credit.
  std::unique_ptr<Gather> kept;
  Duration kept_for{};
  memory::Block staged;
  /// One for each Write chunk that is used, then one for the Reply chunk if that is.
  std::vector<Gather> contents;
  std::vector<memory::Payload> payloads;
  /// For the Reads, and later for each run of `payloads`.
  std::vector<memory::Lease> leases;
  memory::SendQueue::Ticket ticket{};
  std::optional<Handle> invalidate;

  /// The replier waits to hear that the reply's bytes are no longer needed.
  bool borrowed = false;
  bool handed_out = false;
  /// The responder has it, and not the handler, the replier or the pool.
  bool is_ours = false;
  Errc outcome{};
  /// Which of the connection's lives it came in; a reply in a later one would make no sense.
  std::uint32_t generation = 0;
  ListHook hook;
};

}  // namespace rpcrdma::protocol
