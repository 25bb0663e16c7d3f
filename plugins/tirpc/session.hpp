#pragma once

#include <optional>

#include "tirpc/decoder.hpp"
#include "tirpc/shared_loop.hpp"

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

/// The SVCXPRT that dispatch routines see for one connection. It has one request at a time.
class Session : Immovable {
 public:
  /// With the loop's lock held.
  explicit Session(std::shared_ptr<Peer> peer);

  /// Null for an SVCXPRT of another kind.
  static Session* from(SVCXPRT* xprt);

  SVCXPRT* xprt() { return xprt_.get(); }
  [[nodiscard]] const std::shared_ptr<Peer>& peer() const { return peer_; }

  /// Makes `request` the one that xp_recv gives.
  void begin(rpcrdma_request& request);
  /// With the lock held. Drops the request if the routine has not answered it. False if the
  /// routine wants the connection closed.
  bool end();

 private:
  static const struct SVCXPRT::xp_ops operations;

  bool receive(rpc_msg& message);
  bool get_arguments(xdrproc_t decode, void* arguments);
  bool reply(rpc_msg& message);

  std::shared_ptr<Peer> peer_;
  Xprt xprt_;
  rpcrdma_request* request_ = nullptr;
  iovec whole_{};
  std::optional<Decoder> decoder_;
  /// The routine has called svc_destroy(), which waits until it has returned.
  bool doomed_ = false;
};

/// Frees what `routine` decoded.
bool_t free_decoded(xdrproc_t routine, void* value);

/// xdr_void() as the type that libtirpc wants it in.
bool_t nothing(XDR* xdr, ...);

}  // namespace rpcrdma::tirpc
