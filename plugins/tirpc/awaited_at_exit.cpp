#include "tirpc/awaited_at_exit.hpp"

#include <cstdlib>
#include <thread>

#include "base/clock.hpp"
#include "tirpc/shared_handle.hpp"

namespace rpcrdma::tirpc {
namespace {

using namespace std::chrono_literals;

constexpr Duration lock_patience = 5s;

/// exit() may come from a signal handler that has interrupted the holder of the lock, or of one
/// that fork() waits for while it holds this lock.
template <typename Lock>
bool lock_at_exit(Lock& lock, Time end) {
  for (; !lock.try_lock(); std::this_thread::sleep_for(1ms)) {
    if (read_clock() >= end) {
      return false;
    }
  }
  return true;
}

}  // namespace

/// Those of the process that have messages.
struct AwaitedAtExit::Unfinished {
  using Members = List<AwaitedAtExit, &AwaitedAtExit::hook_>;

  static std::mutex& mutex() { return ForkSafeMutex<Unfinished>::get(); }
  /// With the mutex held.
  static Members& members() { return never_destroyed<Members>(); }

  static inline constinit std::atomic<bool> exit_will_wait = false;
};

void AwaitedAtExit::keep_until_done(const std::shared_ptr<SharedHandle>& shared) {
  {
    const std::scoped_lock lock(Unfinished::mutex());
    owner_ = shared;
    if (!hook_.is_linked()) {
      Unfinished::members().push_back(*this);
    }
  }
  // The handler is registered again for calls from atexit handlers that run after it.
  if (!Unfinished::exit_will_wait && !Unfinished::exit_will_wait.exchange(true) &&
      std::atexit(finish_all) != 0) {
    Unfinished::exit_will_wait = false;
  }
}

void AwaitedAtExit::on_all_done() {
  std::shared_ptr<SharedHandle> last_reference;
  const std::scoped_lock lock(Unfinished::mutex());
  hook_.unlink();
  last_reference.swap(owner_);
}

bool AwaitedAtExit::poll_at_exit(SharedLoop::Lock& lock, const std::function<bool()>& is_done,
                                 const std::function<Time()>& limit) {
  while (!is_done() && read_clock() < limit()) {
    if (!loop_.poll(lock) && !is_done()) {
      // Another thread may take the event, so this sleep is short.
      sleep_unlocked(lock, nullptr, transport().descriptor(loop_.get()), read_clock() + 20ms);
    }
  }
  transport().wake(loop_.get());
  return is_done();
}

void AwaitedAtExit::finish_all() {
  const Uncancellable uncancellable;
  const Time began = read_clock();
  Unfinished::exit_will_wait = false;
  std::unique_lock lock(Unfinished::mutex(), std::defer_lock);
  Time patience_ends = began + lock_patience;
  if (!lock_at_exit(lock, patience_ends)) {
    return;
  }
  // Other threads may go on calling for ever, so only the present messages count.
  Unfinished::Members present;
  present.swap(Unfinished::members());
  while (AwaitedAtExit* next = take_front(present)) {
    std::shared_ptr<SharedHandle> owner = next->owner_;
    lock.unlock();
    // A signal handler that has interrupted the loop can use neither that nor the log.
    if (owner->loop->is_inherited() || owner->loop->is_locked_by_this_thread()) {
      abandon(next);
    } else if (SharedLoop::Lock loop_lock(next->loop_, std::defer_lock);
               lock_at_exit(loop_lock, patience_ends)) {
      if (!next->finish_at_exit(loop_lock, began)) {
        log_error(next->loop_.options(), "exit", next->what_is_left());
      }
      patience_ends = read_clock() + lock_patience;
    } else {
      log_error(next->loop_.options(), "exit",
                "messages may be lost, because an interrupted thread holds their handle");
    }
    owner.reset();
    if (!lock_at_exit(lock, read_clock() + lock_patience)) {
      return;
    }
  }
}

}  // namespace rpcrdma::tirpc
