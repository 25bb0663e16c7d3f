// The SVCXPRT that rpcrdma_svc_create() returns.
//
// It is the only one that libtirpc waits on. When that wakes, it polls the loop and hands each
// request to libtirpc's dispatcher under the Session of its connection. The dispatcher finds an
// SVCXPRT by its descriptor, so sessions take turns at one spare descriptor that never wakes:
// the number of connections is not bounded by libtirpc's table, and idle ones cost it nothing.
#pragma once

#include <unordered_map>

#include "base/ring.hpp"
#include "tirpc/session.hpp"

namespace rpcrdma::tirpc {

class Service : Immovable {
 public:
  /// Registers with libtirpc; svc_destroy() deletes it. Throws Failure.
  Service(const char* address, const char* options);
  ~Service();

  /// Null for an SVCXPRT of another kind.
  static Service* from(SVCXPRT* xprt);

  SVCXPRT* xprt() { return xprt_->get(); }
  [[nodiscard]] SharedLoop& loop() const { return *loop_; }

 private:
  struct Arrival {
    std::shared_ptr<Session> session;
    rpcrdma_request* request;
  };

  static const struct SVCXPRT::xp_ops operations;
  static const rpcrdma_handlers handlers;

  void run();
  void dispatch(SharedLoop::Lock& lock, const Arrival& arrival);
  void seat(std::shared_ptr<Session> session);
  void forget(rpcrdma_connection* connection);
  void ring();

  std::shared_ptr<SharedLoop> loop_ = std::make_shared<SharedLoop>();
  /// Readable when the loop is, or when the doorbell says that requests have been left waiting.
  Descriptor ready_;
  Doorbell doorbell_;
  Doorbell seat_;
  rpcrdma_listener* listener_ = nullptr;
  std::optional<Xprt> xprt_;

  // Guarded by the loop's lock: a thread that makes a callback polls too.
  std::unordered_map<rpcrdma_connection*, std::shared_ptr<Session>> sessions_;
  Ring<Arrival> arrivals_;
  bool rung_ = false;
  bool running_ = false;

  std::shared_ptr<Session> seated_;
  bool doomed_ = false;
};

}  // namespace rpcrdma::tirpc
