#pragma once

#include <atomic>
#include <optional>
#include <thread>
#include <vector>

#include "tirpc/child_replies.hpp"
#include "tirpc/decoder.hpp"
#include "tirpc/shared_handle.hpp"
#include "tirpc/xprt.hpp"

namespace rpcrdma::tirpc {

class Encoder;

/// The SVCXPRT that dispatch routines see for one connection. It has one request at a time, which
/// any thread may answer, also after the routine has returned.
class ConnectionXprt : Immovable {
 public:
  /// Hears what the program does with the SVCXPRT.
  class Owner : Immovable {
   public:
    virtual ~Owner() = default;

    /// With the lock held. The routine is about to give a reply that leaves in one flush.
    virtual void on_short_reply() = 0;
    /// A reply comes from outside its routine.
    virtual void on_late_reply() = 0;
    /// In a forked child. Throws Failure.
    virtual void reply_by_parent(rpc_msg& message) = 0;

    // Either of these may free the ConnectionXprt.
    /// The program serves the descriptor.
    virtual void on_readable() = 0;
    virtual void on_destroy() = 0;
  };

  enum class Caller : bool { may_wait, has_given_up };

  /// With the loop's lock held. `owner` may be null if the SVCXPRT is never registered.
  explicit ConnectionXprt(std::shared_ptr<SharedHandle> shared, Owner* owner = nullptr);
  ~ConnectionXprt();

  /// Null for an SVCXPRT of another kind.
  static ConnectionXprt* from(SVCXPRT* xprt);

  SVCXPRT* xprt() { return xprt_->get(); }
  [[nodiscard]] const std::shared_ptr<SharedHandle>& shared() const { return shared_; }

  /// Makes `request` the one that xp_recv gives to this thread.
  void begin(rpcrdma_request& request);
  /// Between begin() and the end of the routine.
  [[nodiscard]] bool is_busy() const { return dispatcher_ != std::thread::id(); }
  [[nodiscard]] bool is_unanswered() const { return request_ != nullptr; }
  /// Whether a caller waits for the reply that its routine has not given.
  [[nodiscard]] bool is_awaited() const;
  /// Whether the program may still use the SVCXPRT after its connection has ended.
  [[nodiscard]] bool may_be_held() const { return may_be_held_; }

  // With the lock held.
  /// The routine has returned, and its reply may yet come.
  void defer();
  /// The routine is over, and no reply will be taken any more.
  void end(Caller caller = Caller::may_wait);
  /// Sends a whole reply, unless one has been given.
  void reply_with(Bytes message);

 private:
  static const struct SVCXPRT::xp_ops operations;

  [[nodiscard]] bool is_dispatching_thread() const {
    return dispatcher_ == std::this_thread::get_id();
  }
  bool receive(rpc_msg& message);
  bool get_arguments(xdrproc_t decode, void* arguments);
  bool encode(rpc_msg& message, Encoder& encoder);
  [[nodiscard]] bool is_long(const Encoder& encoder) const;
  int send(rpcrdma_request& request, Encoder& encoder);
  bool reply(rpc_msg& message);
  void reply_in_child(rpc_msg message);
  bool reply_to(rpcrdma_request& request, rpc_msg message);
  void put_back(rpcrdma_request& request, std::uint64_t begun);
  void end_with_error(rpcrdma_request& request);
  [[noreturn]] void refuse(Error why) const;
  [[nodiscard]] bool was_admitted() const;
  void conclude();
  void destroy();

  std::shared_ptr<SharedHandle> shared_;
  Owner* owner_;
  std::size_t max_inline_reply_;
  std::unique_ptr<Xprt> xprt_;
  /// Whoever ends the request takes it from here first.
  std::atomic<rpcrdma_request*> request_ = nullptr;
  /// Its fields, which outlast it.
  rpcrdma_request call_{};
  /// Counts begin().
  std::atomic<std::uint64_t> begun_ = 0;
  /// The request was ended without the program's reply.
  std::atomic<bool> is_cut_off_ = false;
  std::atomic<bool> may_be_held_ = false;
  /// For a reply under RPCSEC_GSS after the routine.
  std::vector<char> verifier_;
  iovec whole_{};
  std::optional<Decoder> decoder_;
  /// When the present request was received, if it has a credential of RPCSEC_GSS.
  std::optional<std::time_t> secured_at_;
  bool ever_secured_ = false;
  /// libtirpc has taken the present request's header.
  bool received_ = false;
  /// The routine runs a loop of its own, which is between xp_recv and xp_stat of this SVCXPRT.
  bool reentered_ = false;
  /// The thread that called begin(), while its routine runs.
  std::atomic<std::thread::id> dispatcher_;
};

/// Frees what `routine` decoded.
bool_t free_decoded(xdrproc_t routine, void* value);

/// xdr_void() as the type that libtirpc wants it in.
bool_t nothing(XDR* xdr, ...);

}  // namespace rpcrdma::tirpc
