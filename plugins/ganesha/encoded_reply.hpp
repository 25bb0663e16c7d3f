// Has Ganesha encode a reply that refers to the data of a READ, and does not copy it.
#pragma once

#include "relay/socket_bypass.hpp"

struct rpc_msg;

namespace rpcrdma::ganesha {

/// For a call that succeeded, and whose flavour has no verifier. Null if Ganesha's routine fails.
/// That gives its buffers away, so it cannot be run again.
std::unique_ptr<relay::DirectReply> encode_reply(const rpc_msg& message);

}  // namespace rpcrdma::ganesha
