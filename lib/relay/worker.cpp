#include "relay/worker.hpp"

#include "base/log.hpp"

namespace rpcrdma::relay {

Task::Task(Worker& worker) : loop::Source(worker.events_), worker_(worker) {
  set_passive(true);
}

bool Task::poll(Time now) {
  worker_.begin_work(now);
  runs_again_ = false;
  run();
  if (can_be_freed() && !ended_.is_linked()) {
    worker_.ended_.push_back(*this);
  }
  return runs_again_;
}

Worker::OwnSource::OwnSource(Worker& owner) : loop::Source(owner.events_), worker(owner) {
  set_passive(true);
}

bool Worker::OwnSource::poll(Time now) {
  worker.begin_work(now);
  worker.take_requests();
  return false;
}

Worker::Worker(const Options& options, SharedState& shared) : options_(options), shared_(shared) {
  rpcrdma_loop* loop = nullptr;
  check(ops().loop_create, &loop);
  loop_.reset(loop);
  own_.watch_level(ops().descriptor(loop));
  own_.rouse();
}

Worker::~Worker() {
  for (const auto& task : tasks_) {
    task->end();
  }
}

void Worker::log(LogLevel level, const Address& subject, std::string_view text) const noexcept {
  try {
    rpcrdma::log(options_, level, subject.to_string(), text);
  } catch (const std::bad_alloc&) {  // NOLINT(*-empty-catch): there is nobody left to tell
  }
}

void Worker::adopt(std::unique_ptr<Task> task) {
  Task& adopted = *task;
  adopted.place_ = tasks_.insert(tasks_.end(), std::move(task));
  if (stop_by_ != never) {
    adopted.drain();
  }
  adopted.run_soon();
}

void Worker::post(Job job) {
  const std::lock_guard lock(mutex_);
  jobs_.push_back(std::move(job));
  own_.wake();
}

void Worker::stop_by(Time deadline) noexcept {
  const std::lock_guard lock(mutex_);
  asked_to_stop_by_ = deadline;
  own_.wake();
}

void Worker::take_requests() {
  std::unique_lock lock(mutex_);
  std::vector<Job> jobs = std::exchange(jobs_, {});
  const bool begins_to_stop = std::exchange(stop_by_, asked_to_stop_by_) != asked_to_stop_by_;
  lock.unlock();

  if (begins_to_stop) {
    own_.schedule(stop_by_);
    for (const auto& task : tasks_) {
      task->drain();
      task->run_soon();
    }
  }
  for (Job& job : jobs) {
    job();
  }
}

void Worker::allow(std::vector<Network> networks) {
  allowed_ = std::move(networks);
  for (const auto& task : tasks_) {
    task->check_client();
  }
}

bool Worker::admits(const Address& tcp_client) const {
  return allowed_ ? !allowed_->empty() && rpcrdma::admits(*allowed_, tcp_client)
                  : rpcrdma::admits(options_.allow, tcp_client);
}

Totals Worker::totals() const {
  Totals sum = closed_totals_;
  for (const auto& task : tasks_) {
    if (rpcrdma_connection* connection = task->connection()) {
      ++sum.connections;
      sum.add(Totals(connection));
    }
  }
  return sum;
}

/// The library's events come first: a connection may have ended, whose calls must not be passed on.
void Worker::begin_work(Time now) {
  now_ = now;
  if (std::exchange(own_.has_signal, false)) {
    ops().poll(loop());
  }
  ops().resume(loop());
  is_library_busy_ = true;
}

void Worker::run() {
  while (stop_by_ == never || (now_ < stop_by_ && !tasks_.empty())) {
    events_.wait_and_poll();
    // The first poll sends what the tasks have left, and the second finds that nothing remains.
    for (int polls = 0; polls < 2 && is_library_busy_; ++polls) {
      ops().resume(loop());
      is_library_busy_ = ops().poll(loop()) != 0;
    }
    if (is_library_busy_) {
      own_.rouse();
    }
    while (const Task* task = take_front(ended_)) {
      tasks_.erase(task->place_);
    }
  }
}

}  // namespace rpcrdma::relay
