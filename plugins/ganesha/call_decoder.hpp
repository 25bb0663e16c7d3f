// Lets Ganesha decode a call from the memory that it was received in.
#pragma once

#include "relay/socket_bypass.hpp"

struct rpc_xdr;
struct svc_xprt;

namespace rpcrdma::ganesha {

/// A stream that XDR_DESTROY frees, or null if the call has been withdrawn. If the stream runs
/// out of memory later, it destroys `transport`.
rpc_xdr* open_for_decoding(std::shared_ptr<relay::BorrowedCall> call, svc_xprt& transport);

}  // namespace rpcrdma::ganesha
