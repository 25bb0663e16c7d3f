#pragma once

#include <rpcrdma/transport.h>

namespace rpcrdma::test {

inline const rpcrdma_ops& ops() {
  static const rpcrdma_ops& table = *rpcrdma_transport(RPCRDMA_TRANSPORT_VERSION);
  return table;
}

}  // namespace rpcrdma::test
