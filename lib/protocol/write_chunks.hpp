// A responder fills the Write chunks and the Reply chunk that a call offered
// (RFC 8166, sections 3.4.6 and 3.5.3).
#pragma once

#include "protocol/request.hpp"

namespace rpcrdma::protocol {

/// Shares `reply` out between chunks and the Send, and turns the request's header into the
/// reply's. False if it does not fit what was offered.
bool plan_reply(const Resources& resources, Request& request, const Gather& reply);

/// Stages and registers what goes in chunks, then queues the Writes; or does none of the last.
Errc push_chunks(Resources& resources, Request& request);

/// The handle for a reply to invalidate. Only a chunk's first segment will do: Linux's client
/// ends Write chunks with a segment that all its calls share.
std::optional<Handle> handle_to_invalidate(const wire::Header& header);

}  // namespace rpcrdma::protocol
