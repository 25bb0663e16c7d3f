#pragma once

namespace rpcrdma::relay {

class Task;
class Worker;

/// Lets any thread have a task run soon. Whoever holds a Waker gives it up before the task ends.
class Waker {
 public:
  /// Wakes nobody.
  Waker() = default;
  Waker(Worker& worker, Task& task) : worker_(&worker), task_(&task) {}

  void wake() const noexcept;

 private:
  Worker* worker_ = nullptr;
  Task* task_ = nullptr;
};

}  // namespace rpcrdma::relay
