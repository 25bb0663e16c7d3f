#pragma once

#include <rpc/rpc.h>

namespace rpcrdma::tirpc {

/// Whether `routine` is libtirpc's for nothing, or for one number. Null stands for xdr_void().
bool decodes_scalar(xdrproc_t routine);

}  // namespace rpcrdma::tirpc
