// Lets threads share one loop of the C table, with no thread of its own.
//
// A thread that waits for a call polls the loop itself. When several wait, one of them, the
// leader, polls for all and wakes each in turn; when its own call is over it hands on the lead.
// A driver, such as svc_run(), may poll besides: it sleeps on a descriptor and leads nobody.
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "base/bytes.hpp"
#include "base/doorbell.hpp"
#include "base/list.hpp"
#include "base/options.hpp"
#include "base/ranges.hpp"
#include "base/types.hpp"
#include "tirpc/errors.hpp"
#include "tirpc/fork.hpp"

namespace rpcrdma::tirpc {

/// One thread's wait for something that happens inside a poll.
class Waiter : Immovable {
 public:
  Waiter() { ::sem_init(&semaphore_, 0, 0); }
  ~Waiter() { ::sem_destroy(&semaphore_); }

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
  [[nodiscard]] bool is_inherited() const { return birthplace_.is_elsewhere(); }
  /// For a process that knows that no other will use it.
  void adopt() { birthplace_ = {}; }

  /// All that follows, and all use of the table, is done with the lock held.
  void lock();
  void unlock();

  [[nodiscard]] rpcrdma_loop* get() const { return loop_.get(); }

  /// Returns once finish() has been called for `waiter`.
  void wait(Lock& lock, Waiter& waiter);
  void finish(Waiter& waiter);

  /// For a driver: one poll, after a turn for other threads. True if it should poll again.
  bool poll(Lock& lock);
  /// For a driver that stops while the loop wants more: lets a leader carry on.
  void alert_leader() const;
  /// While there is a driver, a leader that leaves tells it to go on polling.
  void set_driven(bool driven) { driven_ = driven; }

  int register_memory(MutableBytes memory);
  int unregister_memory(void* data);
  /// Without the lock.
  [[nodiscard]] bool is_registered(Bytes bytes);

 private:
  struct Destroy {
    void operator()(rpcrdma_loop* loop) const { transport().loop_destroy(loop); }
  };

  void lead(Lock& lock, Waiter& waiter);
  void wake(Waiter& follower);

  std::string option_text_;
  Options options_;
  Birthplace birthplace_;
  std::mutex mutex_;
  std::atomic<unsigned> contenders_{0};
  std::unique_ptr<rpcrdma_loop, Destroy> loop_;
  /// Wakes a sleeping leader for what a driver has taken from the loop.
  Doorbell alarm_;
  Waiter* leader_ = nullptr;
  bool leader_sleeps_ = false;
  bool driven_ = false;
  List<Waiter, &Waiter::hook_> followers_;
  /// They are woken once the lock is free, or they would only go on to wait for that.
  List<Waiter, &Waiter::hook_> to_wake_;
  /// Those, and the woken ones that have yet to take the lock.
  unsigned waking_ = 0;
  Ranges registered_;
};

/// Puts off pthread_cancel(), which could not unwind through the loop.
class Uncancellable : Immovable {
 public:
  Uncancellable() { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  ~Uncancellable() { ::pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

/// One connection of a loop. Handles may outlast it.
struct Peer {
  std::shared_ptr<SharedLoop> loop;
  /// Null once it is gone. Guarded by the loop's lock.
  rpcrdma_connection* connection = nullptr;

  // As in <rpcrdma/tirpc.h>; these take the lock.
  [[nodiscard]] std::size_t counters(std::span<rpcrdma_counter> out) const;
  [[nodiscard]] const rpcrdma_info* info() const;
};

/// As in <rpcrdma/tirpc.h>. Takes the lock, and throws Failure.
void describe(SharedLoop& loop, const rpcrdma_program& program);

}  // namespace rpcrdma::tirpc
