#include "relay/worker_pool.hpp"

#include <fmt/format.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>

namespace rpcrdma::relay {
namespace {

using namespace std::chrono_literals;

std::size_t thread_count(const Options& options) {
  constexpr int most_by_default = 8;
  if (options.threads != 0) {
    return options.threads;
  }
  cpu_set_t set{};
  const int processors =
      ::sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : most_by_default;
  return static_cast<std::size_t>(std::min(processors, most_by_default));
}

}  // namespace

Settings::Settings(std::string_view defaults, std::string_view given) {
  Options::with_environment(given);  // only this can tell where a mistake came from
  const char* environment = ::secure_getenv("RPCRDMA_OPTIONS");
  // Only the client knows which calls may be resent, and that a session needs binding again.
  text = fmt::format("{},{},{},retransmit=off,reconnect_timeout=0", defaults,
                     environment != nullptr ? environment : "", given);
  options = Options::parse(text);
  text += fmt::format(",process_memory={}", MemoryShares(options).library);
  // A client that comes back gets a new handle, whose identity would hide that it resends.
  if (options.extensions != Extensions::off) {
    text += ",extensions=anonymous";
  }
}

WorkerPool::WorkerPool(Settings settings)
    : settings_(std::move(settings)), shared_(settings_.options) {
  for (std::size_t count = thread_count(settings_.options); count != 0; --count) {
    workers_.emplace_back(settings_.options, shared_);
  }
}

WorkerPool::~WorkerPool() {
  stop(0s);
}

void WorkerPool::start() {
  for (Worker& worker : workers_) {
    threads_.emplace_back([&worker] {
      ::pthread_setname_np(::pthread_self(), "rpcrdma-relay");
      worker.run();
    });
  }
}

void WorkerPool::for_each_worker(const std::function<void(Worker&)>& action) {
  for (Worker& worker : workers_) {
    Worker::Job job([&] { action(worker); });
    std::future<void> done = job.get_future();
    if (threads_.empty()) {
      job();
    } else {
      worker.post(std::move(job));
    }
    done.get();
  }
}

Totals WorkerPool::totals() {
  Totals sum;
  for_each_worker([&sum](const Worker& worker) { sum.add(worker.totals()); });
  return sum;
}

void WorkerPool::allow(const std::vector<Network>& networks) {
  for_each_worker([&networks](Worker& worker) { worker.allow(networks); });
}

void WorkerPool::drain() {
  // The listeners keep that time themselves, and should be the first to act on it.
  stop(settings_.options.drain_timeout + 100ms);
}

void WorkerPool::stop(Duration grace) {
  if (threads_.empty()) {
    return;
  }
  const Time deadline = std::chrono::steady_clock::now() + grace;
  for (Worker& worker : workers_) {
    worker.stop_by(deadline);
  }
  for (std::thread& thread : std::exchange(threads_, {})) {
    thread.join();
  }
}

}  // namespace rpcrdma::relay
