// A requester's chunk builders, and their counterpart that puts the reply together again.
#pragma once

#include "protocol/call.hpp"

namespace rpcrdma::protocol {

/// Whether the server will keep a reply that does not fit.
inline bool takes_any_size(const Resources& resources, const Call& call) {
  return (call.marks & resources.negotiated.own_marks & wire::any_size_mark) != 0;
}

/// Whether it is plain, without a plan, that neither the call nor its reply needs a chunk.
bool goes_inline(const Resources& resources, const Call& call);
/// Plans the call and prepares its exposures, but queues nothing. Gives Registrar::try_later
/// while memory is short; after any other error the call has its `failure`.
Errc prepare_chunks(Resources& resources, Call& call);
/// The same for the Reply chunk that fetches a kept reply.
Errc prepare_room(Resources& resources, Call& call);
/// RDMA_NOMSG with a Reply chunk that has no segment.
void plan_empty_offer(Call& call);

/// Fills in the chunk lists, and gathers what stays inline.
void build_chunk_lists(Resources& resources, const Call& call, wire::Header& header,
                       Gather& payload);

/// Checks a reply's chunks against the offer, and notes what they hold, or the call's `failure`.
void accept_chunk_lists(Resources& resources, Call& call, const wire::Header& header);
/// For a reply of `size` bytes, which is more than the call allows.
Error over_limit(const Call& call, std::size_t size) noexcept;

/// After ERR_CHUNK: gives the call a new XID and more room, if RFC 8267, section 3.1, allows.
bool retry_longer(const Options& options, Call& call);

/// For a call that has lost its connection: keeps the pool from reusing memory that the kernel may
/// still send to the server.
void retire_source(const Resources& resources, Call& call);

/// Builds the unreduced reply, or sets the call's `failure`. The peer must have lost access, or it
/// could change what is checked.
void rebuild_reply(Resources& resources, Call& call);

}  // namespace rpcrdma::protocol
