#pragma once

#include "base/types.hpp"

namespace rpcrdma::fabric::verbs {

/// Makes fork() wait while it lives. rdma-core has locks for the whole process, and no fork
/// handlers: a child that inherited one of them locked would hang on its first connection.
///
/// Many threads may have one at a time, and one thread several.
class ForkLock : Immovable {
 public:
  ForkLock();
  ~ForkLock();
};

[[nodiscard]] inline ForkLock hold_off_fork() {
  return {};
}

/// Calls a function of rdma-core that takes such a lock.
template <auto function, typename... Arguments>
auto without_fork(Arguments... arguments) {
  const auto lock = hold_off_fork();
  return function(arguments...);
}

}  // namespace rpcrdma::fabric::verbs
