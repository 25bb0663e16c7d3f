#include "tirpc/shared_loop.hpp"

#include <sched.h>

#include <array>

namespace rpcrdma::tirpc {

SharedLoop::SharedLoop(const char* options)
    : option_text_(options != nullptr ? options : ""),
      options_(Options::with_environment(option_text_)) {
  rpcrdma_error error{};
  rpcrdma_loop* loop = nullptr;
  check(transport().loop_create(&loop, &error), error);
  loop_.reset(loop);
}

void SharedLoop::lock() {
  if (!mutex_.try_lock()) {
    ++contenders_;
    mutex_.lock();
    --contenders_;
  }
}

void SharedLoop::unlock() {
  decltype(to_wake_) woken;
  if (!to_wake_.empty()) {
    woken.swap(to_wake_);
  }
  mutex_.unlock();
  while (Waiter* waiter = take_front(woken)) {
    ::sem_post(&waiter->semaphore_);
  }
}

bool SharedLoop::poll(Lock& lock) {
  // A mutex is not fair: one who spins with it would take it back before a sleeper had woken.
  // And threads that have just got their replies are about to call again, best in one batch.
  if (contenders_ != 0 || waking_ != 0) {
    lock.unlock();
    ::sched_yield();
    lock.lock();
  }
  return transport().poll(get()) != 0;
}

void SharedLoop::alert_leader() const {
  if (leader_sleeps_) {
    alarm_.ring();
  }
}

void SharedLoop::lead(Lock& lock, Waiter& waiter) {
  leader_ = &waiter;
  while (!waiter.done_) {
    if (!poll(lock) && !waiter.done_) {
      leader_sleeps_ = true;
      alarm_.wait(lock, transport().descriptor(get()));
      leader_sleeps_ = false;
    }
  }
  leader_ = nullptr;
  if (waking_ != 0) {
    return;  // the last of those sees to it, unless one has come back with a call by then
  }
  if (!followers_.empty()) {
    wake(followers_.front());
  } else if (driven_) {
    transport().wake(get());
  }
}

void SharedLoop::wake(Waiter& follower) {
  follower.sleeps_ = false;
  follower.hook_.unlink();
  to_wake_.push_back(follower);
  ++waking_;
}

void SharedLoop::wait(Lock& lock, Waiter& waiter) {
  while (!waiter.done_ && leader_ != nullptr) {
    waiter.sleeps_ = true;
    followers_.push_back(waiter);
    lock.unlock();
    while (::sem_wait(&waiter.semaphore_) != 0) {
    }
    lock.lock();
    --waking_;
  }
  // Also when its own wait is over: it may have been woken to take the lead, and must pass it on.
  if (leader_ == nullptr) {
    lead(lock, waiter);
  }
}

void SharedLoop::finish(Waiter& waiter) {
  waiter.done_ = true;
  if (waiter.sleeps_) {
    wake(waiter);
  } else if (&waiter == leader_) {
    alert_leader();
  }
}

int SharedLoop::register_memory(MutableBytes memory) {
  const int result = transport().register_memory(get(), memory.data(), memory.size());
  if (result == 0) {
    registered_.add(memory);
  }
  return result;
}

int SharedLoop::unregister_memory(void* data) {
  const int result = transport().unregister_memory(get(), data);
  if (result == 0) {
    registered_.remove(reinterpret_cast<std::uintptr_t>(data));
  }
  return result;
}

bool SharedLoop::is_registered(Bytes bytes) {
  const Lock lock(*this);
  return !registered_.holding(bytes).empty();
}

std::size_t Peer::counters(std::span<rpcrdma_counter> out) const {
  if (loop->is_inherited()) {
    return 0;
  }
  const SharedLoop::Lock lock(*loop);
  return connection != nullptr ? transport().counters(connection, out.data(), out.size()) : 0;
}

const rpcrdma_info* Peer::info() const {
  static thread_local rpcrdma_info info{};
  static thread_local std::array<char, 64> device{};
  if (loop->is_inherited()) {
    return nullptr;
  }
  const SharedLoop::Lock lock(*loop);
  if (connection == nullptr) {
    return nullptr;
  }
  info = *transport().info(connection);
  device[std::string_view(info.device).copy(device.data(), device.size() - 1)] = '\0';
  info.device = device.data();
  return &info;
}

void describe(SharedLoop& loop, const rpcrdma_program& program) {
  const SharedLoop::Lock lock(loop);
  rpcrdma_error error{};
  check(transport().describe(loop.get(), &program, &error), error);
}

}  // namespace rpcrdma::tirpc
