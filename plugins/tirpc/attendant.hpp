// The thread that looks after a client's connection while no caller polls it. It is started when
// it is first needed: for calls that nobody waits for, and for the server's callbacks.
#pragma once

#include <functional>
#include <map>
#include <thread>

#include "base/ring.hpp"
#include "tirpc/session.hpp"

namespace rpcrdma::tirpc {

/// All but the destructor are used with the loop's lock held.
class Attendant : Immovable {
 public:
  using Dispatch = void (*)(svc_req*, SVCXPRT*);

  /// Throws Failure, or std::system_error.
  explicit Attendant(std::shared_ptr<Peer> peer);
  ~Attendant();

  void serve(rpcprog_t program, rpcvers_t version, Dispatch dispatch);
  void watch(std::function<void()> on_disconnect);
  void set_calls_outstanding(bool any);

  void on_request(rpcrdma_request& request);
  void on_disconnect();

 private:
  [[nodiscard]] bool is_needed() const {
    return calls_outstanding_ || !routines_.empty() || on_disconnect_;
  }
  void rouse();
  void run();
  void sleep(SharedLoop::Lock& lock);
  void answer(SharedLoop::Lock& lock, rpcrdma_request& request);

  std::shared_ptr<Peer> peer_;
  Doorbell doorbell_;
  std::map<std::pair<rpcprog_t, rpcvers_t>, Dispatch> routines_;
  std::function<void()> on_disconnect_;
  Ring<rpcrdma_request*> requests_;
  std::optional<Session> session_;
  bool calls_outstanding_ = false;
  bool disconnected_ = false;
  bool asleep_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace rpcrdma::tirpc
