// Lets Ganesha decode a call from the memory that it was received in.
#pragma once

#include "relay/socket_bypass.hpp"

struct rpc_xdr;

namespace rpcrdma::ganesha {

/// A stream that XDR_DESTROY frees, or null if the call has been withdrawn.
rpc_xdr* open_for_decoding(std::shared_ptr<relay::BorrowedCall> call);

}  // namespace rpcrdma::ganesha
