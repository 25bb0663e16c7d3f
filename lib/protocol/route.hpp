#pragma once

#include "protocol/requester.hpp"

namespace rpcrdma::protocol {

/// The XID, the type and the reply status.
inline constexpr std::size_t min_reply_size = 3 * word_size;

enum class Route : std::uint8_t { call, reply, err_vers, err_chunk, discard };

/// Where a message goes. Each direction has XIDs of its own, so only the RPC message's type tells
/// a call from a reply (RFC 8167, section 5). Without one, the forward direction is assumed.
Route route(Role role, wire::Verdict verdict, const wire::Header& header, Bytes payload,
            Requester& requester);

}  // namespace rpcrdma::protocol
