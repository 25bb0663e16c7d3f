#pragma once

#include <shared_mutex>

namespace rpcrdma::fabric::verbs {

/// Makes fork() wait while it is held. rdma-core has locks for the whole process, and no fork
/// handlers: a child that inherited one of them locked would hang on its first connection.
[[nodiscard]] std::shared_lock<std::shared_mutex> hold_off_fork();

/// Calls a function of rdma-core that takes such a lock.
template <auto function, typename... Arguments>
auto without_fork(Arguments... arguments) {
  const auto lock = hold_off_fork();
  return function(arguments...);
}

}  // namespace rpcrdma::fabric::verbs
