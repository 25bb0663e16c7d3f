#include "fabric/verbs/fork_lock.hpp"

#include <pthread.h>

#include <memory>

namespace rpcrdma::fabric::verbs {
namespace {

std::shared_mutex fork_mutex;

// The child's thread has another id than the one that locked the mutex, so it cannot unlock it.
[[maybe_unused]] const int fork_mutex_handlers = ::pthread_atfork(
    [] { fork_mutex.lock(); }, [] { fork_mutex.unlock(); }, [] { std::construct_at(&fork_mutex); });

}  // namespace

std::shared_lock<std::shared_mutex> hold_off_fork() {
  return std::shared_lock(fork_mutex);
}

}  // namespace rpcrdma::fabric::verbs
