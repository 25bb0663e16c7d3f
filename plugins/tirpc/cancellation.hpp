// pthread_cancel() and exceptions from the program's routines both unwind through this library.
#pragma once

#include <pthread.h>

#include <utility>

#include "base/types.hpp"

namespace rpcrdma::tirpc {

/// Puts off pthread_cancel(), which cannot unwind through a destructor or a noexcept function.
class Uncancellable : Immovable {
 public:
  Uncancellable() { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  ~Uncancellable() { ::pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

/// Runs `action` however the scope is left. Unlike `catch (...)`, this also works for a thread
/// that is cancelled inside a catch block.
template <typename Action>
class ScopeExit : Immovable {
 public:
  explicit ScopeExit(Action action) : action_(std::move(action)) {}
  ~ScopeExit() { action_(); }  // NOLINT(*-exception-escape): relocking a lock does not throw

 private:
  Action action_;
};

}  // namespace rpcrdma::tirpc
