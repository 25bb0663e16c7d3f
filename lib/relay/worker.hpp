// One thread's work: tasks on an EventLoop, in which the library's loop is one more source.
#pragma once

#include <future>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "base/options.hpp"
#include "loop/event_loop.hpp"
#include "relay/shared_state.hpp"
#include "relay/totals.hpp"

namespace rpcrdma::relay {

class Worker;

/// A relay or a listener. None of its virtual functions may throw.
class Task : public loop::Source {
 public:
  explicit Task(Worker& worker);

  /// Does a bounded amount of work.
  virtual void run() = 0;
  /// Takes on nothing new, and ends when it is done with the rest.
  virtual void drain() = 0;
  /// Ends now.
  virtual void end() = 0;
  /// Asked after run(). The library must have no more use for the task.
  [[nodiscard]] virtual bool can_be_freed() const = 0;
  /// Ends now if it has a TCP client that Worker::admits() no longer does.
  virtual void check_client() {}
  /// The connection that it has now, if any.
  [[nodiscard]] virtual rpcrdma_connection* connection() const { return nullptr; }

  bool poll(Time now) final;
  /// For the worker's own thread, within run() too.
  void run_soon() {
    runs_again_ = true;
    rouse();
  }
  [[nodiscard]] Worker& worker() const { return worker_; }

 private:
  friend class Worker;

  Worker& worker_;
  std::list<std::unique_ptr<Task>>::iterator place_;
  ListHook ended_;
  bool runs_again_ = false;
};

class Worker : Immovable {
 public:
  using Job = std::packaged_task<void()>;

  /// Throws Failure.
  Worker(const Options& options, SharedState& shared);
  ~Worker();

  /// Returns after stop_by().
  void run();
  /// Has run() do `job`. This and the next may be called from any thread.
  void post(Job job);
  /// Drains the tasks, and stops when they have ended, or at `deadline`.
  void stop_by(Time deadline) noexcept;

  void adopt(std::unique_ptr<Task> task);
  /// Replaces the option `allow` for TCP clients, also for those that are connected. Here an empty
  /// list admits nobody.
  void allow(std::vector<Network> networks);
  [[nodiscard]] bool admits(const Address& tcp_client) const;
  [[nodiscard]] Totals totals() const;
  void log(LogLevel level, const Address& subject, std::string_view text) const noexcept;

  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] SharedState& shared() const { return shared_; }
  [[nodiscard]] rpcrdma_loop* loop() const { return loop_.get(); }
  /// When the worker last woke.
  [[nodiscard]] Time now() const { return now_; }
  /// Of the connections that have been closed, with the relays' own drops and timeouts.
  Totals& closed_totals() { return closed_totals_; }

 private:
  friend class Task;

  /// Stands for the library's descriptor, and for the requests of other threads.
  struct OwnSource final : loop::Source {
    explicit OwnSource(Worker& owner);
    void signalled(int /*descriptor*/, std::uint32_t /*events*/) override { has_signal = true; }
    bool poll(Time now) override;

    Worker& worker;
    bool has_signal = false;
  };

  void begin_work(Time now);
  void take_requests();

  const Options& options_;
  SharedState& shared_;
  loop::EventLoop events_;
  /// Guards what other threads ask for: the next two.
  std::mutex mutex_;
  std::vector<Job> jobs_;
  Time asked_to_stop_by_ = never;

  std::list<std::unique_ptr<Task>> tasks_;
  /// To be freed, which a source may not be while the loop polls.
  List<Task, &Task::ended_> ended_;
  Loop loop_;
  OwnSource own_{*this};
  /// The library has to be polled before the thread sleeps.
  bool is_library_busy_ = false;
  Time now_ = std::chrono::steady_clock::now();
  Time stop_by_ = never;
  Totals closed_totals_;
  std::optional<std::vector<Network>> allowed_;
};

}  // namespace rpcrdma::relay
