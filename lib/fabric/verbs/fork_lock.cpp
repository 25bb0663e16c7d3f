#include "fabric/verbs/fork_lock.hpp"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <mutex>

namespace rpcrdma::fabric::verbs {
namespace {

// Not a std::shared_mutex: a child cannot unlock that, since its thread has another id.
constinit std::mutex fork_mutex;
constinit std::atomic<unsigned> threads_holding{0};
constinit thread_local unsigned own_holds = 0;

void before_fork() {
  fork_mutex.lock();
  // A signal handler may fork on a thread that holds a lock itself.
  while (threads_holding > (own_holds != 0 ? 1U : 0U)) {
    ::sched_yield();
  }
}

void after_fork() {
  fork_mutex.unlock();
}

[[maybe_unused]] const int fork_mutex_handlers =
    ::pthread_atfork(before_fork, after_fork, after_fork);

}  // namespace

ForkLock::ForkLock() {
  if (own_holds == 0) {
    const std::lock_guard lock(fork_mutex);
    ++threads_holding;
  }
  ++own_holds;
}

ForkLock::~ForkLock() {
  if (--own_holds == 0) {
    --threads_holding;
  }
}

}  // namespace rpcrdma::fabric::verbs
