// The workers of a gateway or a module, each on a thread of its own.
#pragma once

#include <functional>
#include <thread>

#include "relay/worker.hpp"

namespace rpcrdma::relay {

/// Options, both parsed and as the table takes them.
struct Settings {
  /// `defaults`, then RPCRDMA_OPTIONS, then `given`. Throws Failure.
  Settings(std::string_view defaults, std::string_view given);

  /// Its `process_memory` is only the library's share.
  std::string text;
  Options options;
};

class WorkerPool : Immovable {
 public:
  /// Throws Failure, as do the next four.
  explicit WorkerPool(Settings settings);
  /// Until this, the workers may be used directly.
  void start();
  Totals totals();
  /// As Worker::allow(), for all workers.
  void allow(const std::vector<Network>& networks);
  /// Returns when the calls in progress have been answered, or soon after `drain_timeout`.
  void drain();
  ~WorkerPool();

  [[nodiscard]] const Settings& settings() const { return settings_; }
  SharedState& shared() { return shared_; }
  std::list<Worker>& workers() { return workers_; }

 private:
  /// On the worker's own thread, if that runs. Returns when all have done it.
  void for_each_worker(const std::function<void(Worker&)>& action);
  void stop(Duration grace);

  Settings settings_;
  SharedState shared_;
  std::list<Worker> workers_;
  std::vector<std::thread> threads_;
};

}  // namespace rpcrdma::relay
