// The thread that looks after a client's connection while no caller polls it. It runs only while
// it has a job: handshakes, one-way calls, the server's callbacks, or pool memory to give back.
#pragma once

#include <functional>
#include <map>
#include <thread>

#include "base/ring.hpp"
#include "tirpc/connection_xprt.hpp"

namespace rpcrdma::tirpc {

/// All but the destructor are used with the loop's lock held.
class BackgroundPoller : Immovable {
 public:
  using Dispatch = void (*)(svc_req*, SVCXPRT*);

  /// Throws Failure.
  explicit BackgroundPoller(std::shared_ptr<SharedHandle> shared);
  ~BackgroundPoller();

  // These may start the thread, and throw std::system_error if that fails.
  void serve(rpcprog_t program, rpcvers_t version, Dispatch dispatch);
  void watch(std::function<void()> on_disconnect);
  /// For a one-way call or a handshake, either of which has the loop polled until it is over.
  void keep_polling();
  /// Has the pool's memory given back once the handle is idle.
  void watch_pool();

  void on_call() { was_called_ = true; }
  void on_request(rpcrdma_request& request);
  void on_disconnect();

 private:
  [[nodiscard]] bool is_listening() const { return !routines_.empty() || on_disconnect_; }
  [[nodiscard]] bool must_poll() const {
    return is_listening() || shared_->one_way.any() || shared_->is_connecting();
  }
  [[nodiscard]] bool has_news() const { return !requests_.empty() || disconnected_ || stopping_; }
  void start();
  void rouse();
  void run();
  /// False once the thread has no job left.
  bool step(SharedLoop::Lock& lock);
  void sleep(SharedLoop::Lock& lock, Time until);
  void answer_next(SharedLoop::Lock& lock);
  void drop_requests();

  std::shared_ptr<SharedHandle> shared_;
  Doorbell doorbell_;
  std::map<std::pair<rpcprog_t, rpcvers_t>, Dispatch> routines_;
  std::function<void()> on_disconnect_;
  Ring<rpcrdma_request*> requests_;
  std::optional<ConnectionXprt> connection_xprt_;
  /// Counts requests and disconnects.
  std::uint64_t events_ = 0;
  bool running_ = false;
  /// Null while the thread does not watch the loop, so replies to ordinary calls do not wake it.
  SharedLoop::Driver driver_;
  bool was_called_ = false;
  bool disconnected_ = false;
  bool asleep_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace rpcrdma::tirpc
