// The SVCXPRT that rpcrdma_svc_create() returns.
//
// It is the only one that libtirpc waits on. When that wakes, it polls the loop and hands each
// request to libtirpc's dispatcher under the Session of its connection. The dispatcher finds an
// SVCXPRT by its descriptor, so sessions take turns at one spare descriptor that never wakes:
// the number of connections is not bounded by libtirpc's table, and idle ones cost it nothing.
#pragma once

#include <unordered_map>

#include "base/ring.hpp"
#include "tirpc/listener.hpp"
#include "tirpc/session.hpp"

namespace rpcrdma::tirpc {

class Service : Immovable {
 public:
  /// Registers with libtirpc; svc_destroy() deletes it. Throws Failure.
  Service(const char* address, const char* options);
  ~Service();

  /// Null for an SVCXPRT of another kind.
  static Service* from(SVCXPRT* xprt);

  SVCXPRT* xprt() { return xprt_.get(); }
  [[nodiscard]] SharedLoop& loop() const { return *loop_; }
  Listener& listener() { return listener_; }

 private:
  /// A connection, and its requests that have yet to be dispatched.
  struct Caller {
    Caller(Service& service, rpcrdma_connection* connection);

    Session session;
    Ring<rpcrdma_request*> requests;
  };

  static const struct SVCXPRT::xp_ops operations;
  static const struct SVCXPRT::xp_ops2 controls;

  rpcrdma_handlers handlers();
  void on_request(rpcrdma_request& request);
  void on_readable();
  void run();
  void dispatch(SharedLoop::Lock& lock, const std::shared_ptr<Caller>& caller);
  void seat(std::shared_ptr<Caller> caller);
  void hang_up(Caller& caller);
  void forget(rpcrdma_connection* connection);
  void ring();
  void unregister();
  void destroy();

  /// Readable when the loop is, or when the doorbell says that requests have been left waiting.
  Descriptor ready_;
  Doorbell seat_;
  Doorbell doorbell_;
  std::shared_ptr<SharedLoop> loop_;
  Listener listener_;
  Xprt xprt_;
  /// As SVCSET_CONNMAXREC has it: the largest call, or 0.
  int max_record_ = 0;

  // Guarded by the loop's lock: a thread that makes a callback polls too.
  std::unordered_map<rpcrdma_connection*, std::shared_ptr<Caller>> callers_;
  /// Those with requests. Each has one dispatched, and goes to the back.
  Ring<std::shared_ptr<Caller>> turns_;
  bool rung_ = false;
  bool running_ = false;

  std::shared_ptr<Caller> seated_;
  bool doomed_ = false;
};

}  // namespace rpcrdma::tirpc
