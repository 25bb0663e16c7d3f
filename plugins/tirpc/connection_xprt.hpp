#pragma once

#include <functional>
#include <optional>

#include "tirpc/decoder.hpp"
#include "tirpc/shared_handle.hpp"
#include "tirpc/xprt.hpp"

namespace rpcrdma::tirpc {

/// The SVCXPRT that dispatch routines see for one connection. It has one request at a time.
class ConnectionXprt : Immovable {
 public:
  /// With the loop's lock held. `hang_up` is for svc_destroy() between requests.
  explicit ConnectionXprt(std::shared_ptr<SharedHandle> shared, std::function<void()> hang_up = {});
  ~ConnectionXprt();

  /// Null for an SVCXPRT of another kind.
  static ConnectionXprt* from(SVCXPRT* xprt);

  SVCXPRT* xprt() { return xprt_->get(); }
  [[nodiscard]] const std::shared_ptr<SharedHandle>& shared() const { return shared_; }

  /// Makes `request` the one that xp_recv gives.
  void begin(rpcrdma_request& request);
  /// The routine wants the connection closed.
  [[nodiscard]] bool is_doomed() const { return doomed_; }
  /// With the lock held. Ends the request if the routine has not answered it.
  void end();

 private:
  static const struct SVCXPRT::xp_ops operations;

  bool receive(rpc_msg& message);
  bool get_arguments(xdrproc_t decode, void* arguments);
  bool reply(rpc_msg& message);
  [[noreturn]] void refuse(Error why) const;
  [[nodiscard]] bool was_admitted() const;
  void conclude();
  void destroy();

  std::shared_ptr<SharedHandle> shared_;
  std::function<void()> hang_up_;
  std::unique_ptr<Xprt> xprt_;
  /// Null once it has been answered.
  rpcrdma_request* request_ = nullptr;
  iovec whole_{};
  std::optional<Decoder> decoder_;
  /// When the present request was received, if it has a credential of RPCSEC_GSS.
  std::optional<std::time_t> secured_at_;
  bool ever_secured_ = false;
  /// libtirpc has taken the present request's header.
  bool received_ = false;
  /// Between begin() and end().
  bool busy_ = false;
  /// The routine has called svc_destroy(), which waits until it has returned.
  bool doomed_ = false;
};

/// Frees what `routine` decoded.
bool_t free_decoded(xdrproc_t routine, void* value);

/// xdr_void() as the type that libtirpc wants it in.
bool_t nothing(XDR* xdr, ...);

}  // namespace rpcrdma::tirpc
