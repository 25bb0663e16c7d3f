#pragma once

#include <rpcrdma/tirpc.h>

#include <ctime>
#include <memory>

#include "base/types.hpp"

// After <rpc/rpc.h>, which it needs.
#include <rpc/svc_mt.h>

namespace rpcrdma::tirpc {

/// The fields of an SVCXPRT that libtirpc and its users expect to find filled in.
class Xprt : Immovable {
 public:
  Xprt(const struct SVCXPRT::xp_ops& operations, void* owner, const rpcrdma_info& info);
  ~Xprt();

  SVCXPRT* get() { return &xprt_; }

 private:
  SVCXPRT xprt_{};
  SVCXPRT_EXT extension_{};
  sockaddr_storage local_;
  sockaddr_storage peer_;
};

/// libtirpc keeps an RPCSEC_GSS context under the address of its SVCXPRT, and is not told when
/// that goes. A new connection at the same address would find the old one's context in its way.
/// So this keeps `xprt` until libtirpc must have dropped the context.
void retire(std::unique_ptr<Xprt> xprt) noexcept;

/// libtirpc drops idle contexts only while it checks another credential of RPCSEC_GSS, which it
/// has just done, no sooner than `since`.
void on_contexts_swept(std::time_t since);

}  // namespace rpcrdma::tirpc
