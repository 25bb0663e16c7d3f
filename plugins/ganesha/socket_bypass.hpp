// Keeps NFS calls and their replies off the socket pair.
//
// A call is handed to libntirpc's own threads, which decode it where it lies. A reply is handed to
// the relay in pieces. Callbacks, RPCSEC_GSS and all else go through the socket as records.
#pragma once

#include <atomic>
#include <list>
#include <set>
#include <vector>

#include "ganesha/ntirpc.hpp"
#include "relay/socket_bypass.hpp"
#include "relay/waker.hpp"

namespace rpcrdma::ganesha {

/// Shared by one relay and one transport, either of which may end first.
class SocketBypass final : public relay::SocketBypass {
 public:
  using Operations = struct SVCXPRT::xp_ops;

  /// What a transport holds: a table of operations of its own. That needs none of the fields for
  /// user data, which Ganesha 6 has all taken.
  struct Share : Operations {
    explicit Share(std::shared_ptr<SocketBypass> of) : Operations{}, bypass(std::move(of)) {}

    std::shared_ptr<SocketBypass> bypass;
    Operations* original = nullptr;
  };

  /// Takes what Ganesha passes to svc_init(). libntirpc exports no way to ask for it.
  static void remember(const svc_init_params& given);
  /// Why no connection can have a bypass, or null. For a Ganesha that is ready to serve.
  static const char* obstacle(SVCXPRT& listener);

  /// After Ganesha has set `transport` up, and before its first record. `socket` is the relay's end
  /// of its socket pair. `relay` is woken until detach(). False if the socket takes nothing.
  [[nodiscard]] static bool install(std::unique_ptr<Share> share, SVCXPRT& transport, int socket,
                                    relay::Waker relay);
  /// The stream is closed, so all calls are skipped, except after spare_batched().
  void detach();
  /// Only batched calls are left, and they are to run.
  void spare_batched();

  std::shared_ptr<relay::BorrowedCall> queue_call(Bytes call) override;
  void flush(Time now, bool is_between_records) noexcept override;
  std::unique_ptr<relay::DirectReply> take_reply() override;
  void skip_call(Xid xid) noexcept override;
  void admit_call(Xid xid) noexcept override;
  std::optional<Xid> take_skipped() override;
  bool is_running_calls() noexcept override;

 private:
  struct Hooks;
  using Calls = std::list<std::shared_ptr<relay::BorrowedCall>>;

  void start();
  void submit_work(std::unique_lock<std::mutex> lock);
  std::shared_ptr<relay::BorrowedCall> take_call();
  void add_reply(std::unique_ptr<relay::DirectReply> reply);
  /// If so, the relay is told.
  bool skips(Xid xid);
  void end_call();
  void wake_relay();

  // Only the relay's thread uses these.
  Calls unflushed_;
  int socket_ = -1;
  Time keep_alive_at_;

  /// Spares the calls of a live connection the mutex.
  std::atomic<bool> may_skip_ = false;
  /// Records that are being decoded or served. One that Ganesha suspends counts until its reply, so
  /// this may be too high until the transport is freed, but never too low.
  std::atomic<std::size_t> running_ = 0;
  /// Apart from `mutex_`, which the relay needs as soon as it is woken.
  std::mutex relay_mutex_;
  relay::Waker relay_;

  std::mutex mutex_;
  /// Null once libntirpc has begun to destroy it.
  SVCXPRT* transport_ = nullptr;
  /// No request, but an entry for libntirpc's work queue that starts the first of `calls_`. With
  /// only one, connections take turns there as they do on TCP.
  svc_req work_{};
  /// With a connection's first record, libntirpc 6 asks Ganesha's connection manager, which may
  /// wait or refuse. So no call starts until a keep-alive record has come through the socket.
  bool has_started_ = false;
  bool is_work_submitted_ = false;
  bool is_detached_ = false;
  bool spares_batched_ = false;
  Calls calls_;
  std::set<Xid> to_skip_;
  std::vector<Xid> skipped_;
  std::list<std::unique_ptr<relay::DirectReply>> replies_;
};

}  // namespace rpcrdma::ganesha
