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
  /// What a transport holds.
  using Share = std::shared_ptr<SocketBypass>;

  /// What Ganesha has passed to svc_init(). libntirpc exports no way to ask.
  static inline svc_init_params parameters{};

  /// Before `transport` gets its first record. `socket` is the relay's end of its socket pair.
  /// `relay` is woken until detach().
  static void install(std::unique_ptr<Share> share, SVCXPRT& transport, int socket,
                      relay::Waker relay);
  /// The stream is closed, so all calls are skipped.
  void detach();

  std::shared_ptr<relay::BorrowedCall> queue_call(Bytes call) override;
  void flush(Time now, bool is_between_records) noexcept override;
  std::unique_ptr<relay::DirectReply> take_reply() override;
  void skip_call(Xid xid) noexcept override;
  void admit_call(Xid xid) noexcept override;
  std::optional<Xid> take_skipped() override;

 private:
  struct Hooks;
  using Calls = std::list<std::shared_ptr<relay::BorrowedCall>>;

  void submit_work(std::unique_lock<std::mutex> lock);
  std::shared_ptr<relay::BorrowedCall> take_call();
  void add_reply(std::unique_ptr<relay::DirectReply> reply);
  /// If so, the relay is told.
  bool skips(Xid xid);
  void wake_relay();

  // Only the relay's thread uses these.
  Calls unflushed_;
  int socket_ = -1;
  Time keep_alive_at_;

  /// Spares the calls of a live connection the mutex.
  std::atomic<bool> may_skip_ = false;
  /// Apart from `mutex_`, which the relay needs as soon as it is woken.
  std::mutex relay_mutex_;
  relay::Waker relay_;

  std::mutex mutex_;
  /// Null once libntirpc has begun to destroy it.
  SVCXPRT* transport_ = nullptr;
  /// No request, but an entry for libntirpc's work queue that starts the first of `calls_`. With
  /// only one, connections take turns there as they do on TCP.
  svc_req work_{};
  bool is_work_submitted_ = false;
  bool is_detached_ = false;
  Calls calls_;
  std::set<Xid> to_skip_;
  std::vector<Xid> skipped_;
  std::list<std::unique_ptr<relay::DirectReply>> replies_;
};

}  // namespace rpcrdma::ganesha
