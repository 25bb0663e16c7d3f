// A responder puts a call together again from its Read chunks (RFC 8166, section 3.4.5).
//
// The Reads land where their bytes belong in one block, and the inline bytes are copied around
// them, so that a handler sees the same message however it travelled.
#pragma once

#include "protocol/request.hpp"

namespace rpcrdma::protocol {

/// Sorts the Read list, notes its chunks, and returns the size of the whole call. Nothing if the
/// chunks overlap, lie past the end, or do not suit the header's procedure.
std::optional<std::size_t> measure_call(Request& request);

/// Queues the Reads for a measured call of `size` bytes, unless registering their sink fails.
Errc pull_call(Resources& resources, Request& request, std::size_t size);

/// Finds the binding of the whole call. False unless each Read chunk is an item that the binding
/// lets go in one (RFC 8166, sections 4.5.2 and 6.1).
bool chunks_are_eligible(const Resources& resources, Request& request);

}  // namespace rpcrdma::protocol
