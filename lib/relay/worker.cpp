#include "relay/worker.hpp"

#include <sys/epoll.h>

#include <algorithm>
#include <span>

#include "base/counters.hpp"

namespace rpcrdma::relay {

void Tally::add(const Tally& other) {
  connections += other.connections;
  for (const auto& [name, value] : other.counters) {
    counters[name] += value;
  }
}

void Tally::add(rpcrdma_connection* connection) {
  std::vector<rpcrdma_counter> values(ops().counters(connection, nullptr, 0));
  ops().counters(connection, values.data(), values.size());
  for (const auto& [name, value] : values) {
    counters[name] += value;
  }
}

Worker::Worker(const Options& options)
    : options_(options), epoll_(::epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll instance") {
  rpcrdma_loop* loop = nullptr;
  check(ops().loop_create, &loop);
  loop_.reset(loop);
  add_to_set(ops().descriptor(loop), EPOLLIN, nullptr);
  add_to_set(doorbell_.get(), EPOLLIN, &doorbell_);
  for (const auto& [name, counter] : counter_names) {
    past_.counters[name] = 0;
  }
}

Worker::~Worker() {
  for (const auto& task : tasks_) {
    task->end();
  }
}

void Worker::add_to_set(int descriptor, std::uint32_t events, void* owner) {
  epoll_event event{.events = events, .data = {.ptr = owner}};
  if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0 && errno != EEXIST) {
    throw Failure(system_error("cannot watch a socket"));
  }
}

void Worker::watch(Task& task, int socket) {
  add_to_set(socket, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, &task);
}

void Worker::unwatch(int socket) {
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket, nullptr);
}

void Worker::adopt(std::unique_ptr<Task> task) {
  Task& adopted = *task;
  adopted.place_ = tasks_.insert(tasks_.end(), std::move(task));
  if (stop_by_ != never) {
    adopted.drain();
  }
  touch(adopted);
}

void Worker::schedule(Task& task, Time due) {
  if (due < task.due_) {
    timers_.emplace(due, &task);
    unschedule(task);
    task.due_ = due;
  }
}

void Worker::unschedule(Task& task) {
  const auto [first, last] = timers_.equal_range(std::exchange(task.due_, never));
  const auto timer = std::find_if(first, last, [&](auto& each) { return each.second == &task; });
  if (timer != last) {
    timers_.erase(timer);
  }
}

void Worker::post(Job job) {
  const std::lock_guard lock(mutex_);
  jobs_.push_back(std::move(job));
  doorbell_.ring();
}

void Worker::run_jobs() {
  std::vector<Job> jobs;
  {
    const std::lock_guard lock(mutex_);
    doorbell_.silence();
    jobs.swap(jobs_);
  }
  for (Job& job : jobs) {
    job();
  }
}

void Worker::stop_by(Time deadline) {
  stop_by_ = deadline;
  for (const auto& task : tasks_) {
    task->drain();
    touch(*task);
  }
}

Tally Worker::tally() const {
  Tally sum = past_;
  for (const auto& task : tasks_) {
    if (rpcrdma_connection* connection = task->connection()) {
      ++sum.connections;
      sum.add(connection);
    }
  }
  return sum;
}

void Worker::wait(bool busy) {
  using std::chrono::milliseconds;
  const Time due = std::min(stop_by_, timers_.empty() ? never : timers_.begin()->first);
  int timeout = -1;
  if (busy || due <= now_) {
    timeout = 0;
  } else if (due != never) {
    timeout = static_cast<int>(std::chrono::ceil<milliseconds>(due - now_).count());
  }
  std::array<epoll_event, 64> events;  // NOLINT(*-member-init)
  const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), timeout);
  now_ = std::chrono::steady_clock::now();

  for (const epoll_event& event :
       std::span(events).first(static_cast<std::size_t>(std::max(count, 0)))) {
    if (event.data.ptr == &doorbell_) {
      run_jobs();
    } else if (auto* task = static_cast<Task*>(event.data.ptr)) {
      task->events_ |= event.events;
      touch(*task);
    }
  }
  while (!timers_.empty() && timers_.begin()->first <= now_) {
    Task& task = *timers_.begin()->second;
    unschedule(task);
    touch(task);
  }
}

void Worker::run_tasks() {
  // One that asks for another turn gets it after the RDMA loop has had its own.
  decltype(ready_) turn;
  turn.swap(ready_);
  while (Task* task = take_front(turn)) {
    task->run(std::exchange(task->events_, 0));
    if (task->is_spent()) {
      unschedule(*task);
      tasks_.erase(task->place_);
    }
  }
}

void Worker::run() {
  while (stop_by_ == never || (now_ < stop_by_ && !tasks_.empty())) {
    run_tasks();
    const bool busy = ops().poll(loop()) != 0;
    run_tasks();
    wait(busy || !ready_.empty() || (stop_by_ != never && tasks_.empty()));
  }
}

}  // namespace rpcrdma::relay
