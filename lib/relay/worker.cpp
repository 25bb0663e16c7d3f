#include "relay/worker.hpp"

#include <sys/epoll.h>

#include <algorithm>
#include <boost/container/static_vector.hpp>
#include <span>

#include "base/log.hpp"

namespace rpcrdma::relay {

void Tally::add(const Tally& other) {
  connections += other.connections;
  for (const auto& [name, counter] : counter_names) {
    counters.*counter += other.counters.*counter;
  }
}

void Tally::add(rpcrdma_connection* connection) {
  // The library lists them in the order of counter_names.
  std::array<rpcrdma_counter, counter_names.size()> values{};
  ops().counters(connection, values.data(), values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    counters.*counter_names.at(i).second += values.at(i).value;
  }
}

void Waker::wake() const noexcept {
  if (worker_ != nullptr) {
    worker_->wake(*task_);
  }
}

Worker::Worker(const Options& options, SharedState& shared)
    : options_(options),
      shared_(shared),
      epoll_(::epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll instance") {
  rpcrdma_loop* loop = nullptr;
  check(ops().loop_create, &loop);
  loop_.reset(loop);
  add_to_set(ops().descriptor(loop), EPOLLIN, nullptr);
  add_to_set(doorbell_.get(), EPOLLIN, &doorbell_);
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
    task.timer_.unlink();
    task.due_ = due;
    timers_.insert(task);
  }
}

void Worker::post(Job job) {
  const std::lock_guard lock(mutex_);
  jobs_.push_back(std::move(job));
  doorbell_.ring();
}

void Worker::wake(Task& task) noexcept {
  const std::lock_guard lock(mutex_);
  if (woken_.empty()) {
    doorbell_.ring();
  }
  if (!task.woken_.is_linked()) {
    woken_.push_back(task);
  }
}

void Worker::stop_by(Time deadline) noexcept {
  const std::lock_guard lock(mutex_);
  asked_to_stop_by_ = deadline;
  doorbell_.ring();
}

void Worker::answer_doorbell() {
  std::vector<Job> jobs;
  std::unique_lock lock(mutex_);
  doorbell_.silence();
  jobs.swap(jobs_);
  while (Task* task = take_front(woken_)) {
    touch(*task);
  }
  const bool begins_to_stop = std::exchange(stop_by_, asked_to_stop_by_) != asked_to_stop_by_;
  lock.unlock();

  if (begins_to_stop) {
    for (const auto& task : tasks_) {
      task->drain();
      touch(*task);
    }
  }
  for (Job& job : jobs) {
    job();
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

/// Returns whether the RDMA loop has signalled.
bool Worker::wait(bool busy) {
  using std::chrono::milliseconds;
  const Time due = std::min(stop_by_, timers_.empty() ? never : timers_.begin()->due_);
  int timeout = -1;
  if (busy || due <= now_) {
    timeout = 0;
  } else if (due != never) {
    timeout = static_cast<int>(std::chrono::ceil<milliseconds>(due - now_).count());
  }
  std::array<epoll_event, 64> events;  // NOLINT(*-member-init)
  int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), timeout);
  if (count < 0) {
    // The process was stopped, and much may have happened meanwhile.
    count = ::epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  }
  now_ = std::chrono::steady_clock::now();

  bool has_rdma_news = false;
  boost::container::static_vector<Task*, events.size()> failed;
  for (const epoll_event& event :
       std::span(events).first(static_cast<std::size_t>(std::max(count, 0)))) {
    if (event.data.ptr == &doorbell_) {
      answer_doorbell();
    } else if (auto* task = static_cast<Task*>(event.data.ptr)) {
      task->events_ |= event.events;
      touch(*task);
      if ((event.events & EPOLLERR) != 0) {
        failed.push_back(task);
      }
    } else {
      has_rdma_news = true;
    }
  }
  // A stream that was reset ends before the RDMA loop can send any more of its calls.
  for (Task* task : failed) {
    run_task(*task);
  }
  while (!timers_.empty() && timers_.begin()->due_ <= now_) {
    Task& task = *timers_.begin();
    task.timer_.unlink();
    task.due_ = never;
    touch(task);
  }
  return has_rdma_news;
}

void Worker::run_task(Task& task) {
  task.ready_.unlink();
  task.run(std::exchange(task.events_, 0));
  if (task.is_spent()) {
    {
      const std::lock_guard lock(mutex_);
      task.woken_.unlink();
    }
    tasks_.erase(task.place_);
  }
}

void Worker::run_tasks() {
  // One that asks for another turn gets it after the RDMA loop has had its own.
  decltype(ready_) turn;
  turn.swap(ready_);
  while (Task* task = take_front(turn)) {
    run_task(*task);
  }
}

void Worker::run() {
  bool has_rdma_news = false;
  while (stop_by_ == never || (now_ < stop_by_ && !tasks_.empty())) {
    // The news may be that a connection has ended, whose calls must not be written now.
    if (!has_rdma_news) {
      run_tasks();
    }
    const bool busy = ops().poll(loop()) != 0;
    run_tasks();
    has_rdma_news = wait(busy || !ready_.empty() || (stop_by_ != never && tasks_.empty()));
  }
}

}  // namespace rpcrdma::relay
