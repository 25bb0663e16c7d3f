// pthread_cancel() and exceptions from the program's routines both unwind through this library.
#pragma once

#include <utility>

#include "base/uncancellable.hpp"

namespace rpcrdma::tirpc {

using rpcrdma::Uncancellable;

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
