#pragma once

#include <atomic>
#include <optional>
#include <thread>

#include "tirpc/decoder.hpp"
#include "tirpc/shared_handle.hpp"
#include "tirpc/xprt.hpp"

namespace rpcrdma::tirpc {

class Encoder;

/// The SVCXPRT that dispatch routines see for one connection. It has one request at a time.
class ConnectionXprt : Immovable {
 public:
  /// Hears what the program does with the SVCXPRT.
  class Owner : Immovable {
   public:
    virtual ~Owner() = default;

    /// With the lock held. The routine is about to give a reply that leaves in one flush.
    virtual void on_short_reply() = 0;

    // Either of these may free the ConnectionXprt.
    /// The program serves the descriptor.
    virtual void on_readable() = 0;
    virtual void on_destroy() = 0;
  };

  /// With the loop's lock held. `owner` may be null if the SVCXPRT is never registered.
  explicit ConnectionXprt(std::shared_ptr<SharedHandle> shared, Owner* owner = nullptr);
  ~ConnectionXprt();

  /// Null for an SVCXPRT of another kind.
  static ConnectionXprt* from(SVCXPRT* xprt);

  SVCXPRT* xprt() { return xprt_->get(); }
  [[nodiscard]] const std::shared_ptr<SharedHandle>& shared() const { return shared_; }

  /// Makes `request` the one that xp_recv gives to this thread.
  void begin(rpcrdma_request& request);
  /// Between begin() and end().
  [[nodiscard]] bool is_busy() const { return dispatcher_ != std::thread::id(); }
  /// With the lock held. Ends the request if the routine has not answered it.
  void end();

 private:
  static const struct SVCXPRT::xp_ops operations;

  [[nodiscard]] bool is_dispatching_thread() const {
    return dispatcher_ == std::this_thread::get_id();
  }
  bool receive(rpc_msg& message);
  bool get_arguments(xdrproc_t decode, void* arguments);
  bool encode(rpc_msg message, Encoder& encoder);
  [[nodiscard]] bool is_long(const Encoder& encoder) const;
  int send(Encoder& encoder);
  bool reply(rpc_msg& message);
  [[noreturn]] void refuse(Error why) const;
  [[nodiscard]] bool was_admitted() const;
  void conclude();
  void destroy();

  std::shared_ptr<SharedHandle> shared_;
  Owner* owner_;
  std::size_t max_inline_reply_;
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
  /// The routine runs a loop of its own, which is between xp_recv and xp_stat of this SVCXPRT.
  bool reentered_ = false;
  /// The thread that called begin(), until end().
  std::atomic<std::thread::id> dispatcher_;
};

/// Frees what `routine` decoded.
bool_t free_decoded(xdrproc_t routine, void* value);

/// xdr_void() as the type that libtirpc wants it in.
bool_t nothing(XDR* xdr, ...);

}  // namespace rpcrdma::tirpc
