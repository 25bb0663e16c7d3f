#include "ganesha/ntirpc.hpp"

#include "base/error.hpp"

namespace rpcrdma::ganesha {
namespace {

const ntirpc_layout* proven_layout = nullptr;

}  // namespace

void prove_layout(const SVCXPRT& listener, int socket) {
  // Before version 6 the two are the same.
  for (const ntirpc_layout* each : {&ntirpc_layout_without_rdma, &ntirpc_layout_with_rdma}) {
    if (each->fits_listener(&listener, socket)) {
      proven_layout = each;
      return;
    }
  }
  throw Failure(Errc::invalid_argument,
                "Ganesha's libntirpc " NTIRPC_VERSION
                " lays out a transport in a way that the module does not know; rebuild the module "
                "against its headers, or use rpcrdma-gateway");
}

const ntirpc_layout& layout() {
  return *proven_layout;
}

const char* ntirpc_name() {
  return proven_layout == &ntirpc_layout_with_rdma ? "libntirpc " NTIRPC_VERSION " with RDMA"
                                                   : "libntirpc " NTIRPC_VERSION;
}

}  // namespace rpcrdma::ganesha
