// One thread's event loop: an RDMA loop, and tasks with their sockets and deadlines.
#pragma once

#include <future>
#include <list>
#include <mutex>
#include <vector>

#include "base/counters.hpp"
#include "base/doorbell.hpp"
#include "base/list.hpp"
#include "base/options.hpp"
#include "relay/shared_state.hpp"
#include "relay/table.hpp"

namespace rpcrdma::relay {

struct Tally {
  void add(const Tally& other);
  void add(rpcrdma_connection* connection);

  std::uint64_t connections = 0;
  /// Those of docs/counters.md, over the connections of the present and of the past.
  Counters counters;
};

/// A relay or a listener. None of its functions may throw.
class Task : Immovable {
 public:
  virtual ~Task() = default;

  /// Does a bounded amount of work. `events` are epoll's edges since the last time.
  virtual void run(std::uint32_t events) = 0;
  /// Takes on nothing new, and ends when it is done with the rest.
  virtual void drain() = 0;
  /// Ends now.
  virtual void end() = 0;
  /// Asked after run(). The library must have no more use for it.
  [[nodiscard]] virtual bool is_spent() const = 0;
  /// The connection that it has now, if any.
  [[nodiscard]] virtual rpcrdma_connection* connection() const { return nullptr; }

 private:
  friend class Worker;

  ListHook ready_;
  /// The worker's mutex guards this one.
  ListHook woken_;
  SetHook timer_;
  std::list<std::unique_ptr<Task>>::iterator place_;
  std::uint32_t events_ = 0;
  Time due_ = never;
};

class Worker : Immovable {
 public:
  using Job = std::packaged_task<void()>;

  /// Throws Failure.
  Worker(const Options& options, SharedState& shared);
  ~Worker();

  /// Returns after stop_by().
  void run();
  /// Has run() do `job`. This and the next two may be called from any thread.
  void post(Job job);
  /// Has `task` run soon.
  void wake(Task& task) noexcept;
  /// Drains the tasks, and stops when they have ended, or at `deadline`.
  void stop_by(Time deadline) noexcept;
  [[nodiscard]] Tally tally() const;

  void adopt(std::unique_ptr<Task> task);
  /// Has `task` run soon.
  void touch(Task& task) {
    if (!task.ready_.is_linked()) {
      ready_.push_back(task);
    }
  }
  /// Has `task` run at `due`, or earlier if an earlier call asked for that.
  void schedule(Task& task, Time due);
  /// Does nothing if `socket` is watched already. Throws Failure.
  void watch(Task& task, int socket);
  void unwatch(int socket);

  void log(LogLevel level, const Address& subject, std::string_view text) const noexcept;

  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] SharedState& shared() const { return shared_; }
  [[nodiscard]] rpcrdma_loop* loop() const { return loop_.get(); }
  /// When the worker last woke.
  [[nodiscard]] Time now() const { return now_; }
  /// What no present connection counts.
  Tally& past() { return past_; }

 private:
  void add_to_set(int descriptor, std::uint32_t events, void* owner);
  bool wait(bool busy);
  void answer_doorbell();
  void run_tasks();
  void run_task(Task& task);

  const Options& options_;
  SharedState& shared_;
  Descriptor epoll_;
  Doorbell doorbell_;
  /// Guards what other threads ask for: the next three.
  std::mutex mutex_;
  std::vector<Job> jobs_;
  List<Task, &Task::woken_> woken_;
  Time asked_to_stop_by_ = never;

  std::list<std::unique_ptr<Task>> tasks_;
  List<Task, &Task::ready_> ready_;
  SortedSet<Task, &Task::timer_, &Task::due_> timers_;
  Loop loop_;
  Time now_ = std::chrono::steady_clock::now();
  Time stop_by_ = never;
  Tally past_;
};

}  // namespace rpcrdma::relay
