// The SVCXPRT that rpcrdma_svc_create() returns.
//
// It is the only one that libtirpc waits on. When that wakes, it polls the loop and hands each
// request to libtirpc's dispatcher under the ConnectionXprt of its connection. The dispatcher finds
// an SVCXPRT by its descriptor, so sessions take turns at one spare descriptor that never wakes:
// the number of connections is not bounded by libtirpc's table, and idle ones cost it nothing.
#pragma once

#include <unordered_map>

#include "base/ring.hpp"
#include "tirpc/connection_xprt.hpp"
#include "tirpc/listener.hpp"

namespace rpcrdma::tirpc {

/// Says which peers a listener takes. It is asked with the loop's lock held.
class Admission : Immovable {
 public:
  virtual ~Admission() = default;

  [[nodiscard]] virtual bool admits(const rpcrdma_info& connection) const = 0;
  /// False while it admits nobody.
  [[nodiscard]] virtual bool is_open() const = 0;
};

class ListenerXprt : Immovable {
 public:
  /// Registers with libtirpc; svc_destroy() deletes it. Throws Failure.
  ListenerXprt(const char* address, const char* options,
               std::shared_ptr<const Admission> admission = nullptr);
  ~ListenerXprt();

  /// Null for an SVCXPRT of another kind.
  static ListenerXprt* from(SVCXPRT* xprt);

  SVCXPRT* xprt() { return xprt_.get(); }
  Listener& listener() { return listener_; }

  // With a ListenersLock held, on any thread.
  /// Listens, or stops, as the Admission now says. The port is kept while there are connections,
  /// which go on being served. Throws Failure.
  void review_admission();
  [[nodiscard]] bool has_connections() const;

 private:
  /// A connection, and its requests that have yet to be dispatched.
  struct RequestQueue {
    RequestQueue(ListenerXprt& service, rpcrdma_connection* connection);

    ConnectionXprt session;
    Ring<rpcrdma_request*> requests;
  };

  static const struct SVCXPRT::xp_ops operations;
  static const struct SVCXPRT::xp_ops2 controls;

  rpcrdma_handlers handlers();
  void on_connected(rpcrdma_connection* connection);
  void on_request(rpcrdma_request& request);
  void on_readable();
  void run();
  void dispatch(SharedLoop::Lock& lock, const std::shared_ptr<RequestQueue>& caller);
  void seat(std::shared_ptr<RequestQueue> caller);
  void hang_up(RequestQueue& caller);
  void forget(rpcrdma_connection* connection);
  void stop_if_unused();
  void wait_for_callbacks(SharedLoop::Lock& lock);
  void ring();
  void unregister();
  void destroy();

  /// Readable when the loop is, or when the doorbell says that requests have been left waiting.
  Descriptor ready_;
  Doorbell seat_;
  Doorbell doorbell_;
  std::shared_ptr<SharedLoop> loop_;
  std::shared_ptr<const Admission> admission_;
  Listener listener_;
  Xprt xprt_;
  /// As SVCSET_CONNMAXREC has it: the largest call, or 0.
  int max_record_ = 0;

  // Guarded by the loop's lock: a thread that makes a callback polls too.
  std::unordered_map<rpcrdma_connection*, std::shared_ptr<RequestQueue>> callers_;
  /// Those with requests. Each has one dispatched, and goes to the back.
  Ring<std::shared_ptr<RequestQueue>> turns_;
  /// Counts requests and disconnects.
  std::uint64_t events_ = 0;
  bool rung_ = false;
  bool running_ = false;

  std::shared_ptr<RequestQueue> seated_;
  bool doomed_ = false;
};

}  // namespace rpcrdma::tirpc
