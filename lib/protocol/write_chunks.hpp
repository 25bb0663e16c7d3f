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

}  // namespace rpcrdma::protocol
