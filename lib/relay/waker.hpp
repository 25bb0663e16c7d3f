#pragma once

#include "loop/source.hpp"

namespace rpcrdma::relay {

/// Lets any thread have a task run soon. Whoever holds a Waker gives it up before the task ends.
class Waker {
 public:
  /// Wakes nobody.
  Waker() = default;
  explicit Waker(loop::Source& task) : task_(&task) {}

  void wake() const noexcept {
    if (task_ != nullptr) {
      task_->wake();
    }
  }

 private:
  loop::Source* task_ = nullptr;
};

}  // namespace rpcrdma::relay
