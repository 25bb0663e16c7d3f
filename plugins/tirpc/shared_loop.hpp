// Lets threads share one loop of the C table, with no thread of its own.
//
// A thread that waits for a call polls the loop itself. When several wait, one of them, the
// leader, polls for all and wakes each in turn; when its own call is over it hands on the lead.
// A driver, such as svc_run(), may poll besides: it sleeps on a descriptor and leads nobody.
#pragma once

#include <semaphore.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>

#include "base/bytes.hpp"
#include "base/doorbell.hpp"
#include "base/list.hpp"
#include "base/options.hpp"
#include "base/ranges.hpp"
#include "base/types.hpp"
#include "tirpc/cancellation.hpp"
#include "tirpc/errors.hpp"
#include "tirpc/fork.hpp"

namespace rpcrdma::tirpc {

/// One thread's wait for something that happens inside a poll.
class Waiter : Immovable {
 public:
  Waiter() { ::sem_init(&semaphore_, 0, 0); }
  ~Waiter() { ::sem_destroy(&semaphore_); }

  [[nodiscard]] bool is_done() const { return done_; }

 private:
  friend class SharedLoop;

  sem_t semaphore_{};
  bool done_ = false;
  /// It is among the followers. The hook cannot tell, as unlock() unlinks it without the lock.
  bool sleeps_ = false;
  ListHook hook_;
};

class SharedLoop : Immovable {
 public:
  using Lock = std::unique_lock<SharedLoop>;

  /// `options` may be null. Throws Failure.
  explicit SharedLoop(const char* options);

  /// Of the one connection or listener that it is for.
  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] const char* option_text() const { return option_text_.c_str(); }

  /// It is another process's, and not even its lock may be taken.
  [[nodiscard]] bool is_inherited() const { return fork_detector_.has_forked(); }
  /// For a process that knows that no other will use it.
  void adopt() { fork_detector_ = {}; }

  /// All that follows, and all use of the table, is done with the lock held. Its holder cannot be
  /// cancelled, because the table's functions are noexcept and have cancellation points.
  void lock();
  bool try_lock();
  void unlock();
  [[nodiscard]] bool is_locked_by_this_thread() const {
    return holder_.load(std::memory_order_relaxed) == std::this_thread::get_id();
  }

  [[nodiscard]] rpcrdma_loop* get() const { return loop_.get(); }

  /// Returns once finish() has been called for `waiter`, or at `until`. It is a cancellation point,
  /// and holds the lock again when the thread unwinds.
  void wait(Lock& lock, Waiter& waiter, Time until = never);
  /// The same for a server's routine, which keeps all other clients waiting. So it lasts 250 ms at
  /// most, and all such waits together get a tenth of the time. False if it has not waited at all.
  bool wait_briefly(Lock& lock, Waiter& waiter);
  void finish(Waiter& waiter);

  struct StopDriving {
    void operator()(SharedLoop* loop) const;
  };
  using Driver = std::unique_ptr<SharedLoop, StopDriving>;
  /// While a Driver exists, a leader that leaves makes the descriptor readable. When a Driver is
  /// reset, a sleeping leader carries on with whatever work the driver has left.
  [[nodiscard]] Driver drive();
  /// For a driver: runs one of the program's routines, while a leader carries on. However the
  /// routine ends, `lock` is held again, except in a child that the routine has forked.
  template <typename Routine>
  void run_unlocked(Lock& lock, const Routine& routine) {
    alert_leader();
    lock.unlock();
    const ScopeExit relock([&, outer = std::exchange(in_routine_of_, this)] {
      in_routine_of_ = outer;
      if (!is_inherited()) {
        lock.lock();
      }
    });
    routine();
  }
  /// For a driver: one poll, after a turn for other threads. True if it should poll again.
  bool poll(Lock& lock);
  /// For a driver that is about to start queued calls: polls until its handlers count no more
  /// `events`, so that it knows which connections have ended. Returns as poll() does.
  bool catch_up(Lock& lock, const std::uint64_t& events);

  /// A server's threads are the one that served last, and all that are in its routines.
  void serve_on_this_thread() { server_thread_ = std::this_thread::get_id(); }
  [[nodiscard]] bool is_server_thread() const {
    return server_thread_ == std::this_thread::get_id() || in_routine_of_ == this;
  }

  int register_memory(MutableBytes memory);
  int unregister_memory(void* data);
  /// Without the lock.
  [[nodiscard]] bool is_registered(Bytes bytes);

 private:
  struct Destroy {
    void operator()(rpcrdma_loop* loop) const { transport().loop_destroy(loop); }
  };

  void on_locked();
  void alert_leader() const;
  bool sleep_locked();
  void lead(Lock& lock, Waiter& waiter, Time until);
  void follow(Lock& lock, Waiter& waiter, Time until);
  void pass_on_lead();
  void wake(Waiter& follower);

  static inline thread_local const SharedLoop* in_routine_of_ = nullptr;

  std::string option_text_;
  Options options_;
  ForkDetector fork_detector_;
  std::mutex mutex_;
  std::atomic<std::thread::id> holder_;
  int holders_cancel_state_ = 0;
  std::atomic<unsigned> contenders_{0};
  /// A contender has to wake the loop.
  std::atomic<bool> holder_sleeps_{false};
  std::unique_ptr<rpcrdma_loop, Destroy> loop_;
  /// Wakes a sleeping leader for what a driver has taken from the loop.
  Doorbell alarm_;
  Waiter* leader_ = nullptr;
  bool leader_sleeps_ = false;
  unsigned drivers_ = 0;
  std::thread::id server_thread_;
  List<Waiter, &Waiter::hook_> followers_;
  /// They are woken once the lock is free, or they would only go on to wait for that.
  List<Waiter, &Waiter::hook_> to_wake_;
  /// Those, and the woken ones that have yet to take the lock.
  unsigned waking_ = 0;
  Ranges registered_;
  /// When the brief waits so far will have come down to their share of the time.
  Time waits_paid_at_;
};

/// Sleeps without `lock` until `doorbell` is rung, `descriptor` is readable or `until` has come.
/// The first two may be null and -1.
void sleep_unlocked(SharedLoop::Lock& lock, const Doorbell* doorbell, int descriptor, Time until);

/// As in <rpcrdma/tirpc.h>. Takes the lock, and throws Failure.
void describe(SharedLoop& loop, const rpcrdma_program& program);

}  // namespace rpcrdma::tirpc
