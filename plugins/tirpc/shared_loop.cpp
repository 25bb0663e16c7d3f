#include "tirpc/shared_loop.hpp"

#include <poll.h>
#include <sched.h>

#include <algorithm>
#include <array>

#include "base/clock.hpp"
#include "tirpc/signals.hpp"

namespace rpcrdma::tirpc {
namespace {

Duration time_left(Time until) {
  return std::max<Duration>(until - std::chrono::steady_clock::now(), {});
}

timespec to_timespec(Duration time) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  return {seconds.count(), (time - seconds).count()};
}

bool has_passed(Time until) {
  return until != never && time_left(until) == Duration{};
}

/// False if the wait has ended for a signal or for the time.
bool take(sem_t& semaphore, Time until) {
  if (until == never) {
    return ::sem_wait(&semaphore) == 0;
  }
  const timespec end =
      to_timespec(std::chrono::system_clock::now().time_since_epoch() + time_left(until));
  return ::sem_timedwait(&semaphore, &end) == 0;
}

}  // namespace

void sleep_unlocked(SharedLoop::Lock& lock, const Doorbell* doorbell, int descriptor, Time until) {
  std::array<pollfd, 2> set{
      {{doorbell != nullptr ? doorbell->get() : -1, POLLIN, 0}, {descriptor, POLLIN, 0}}};
  const timespec timeout = until != never ? to_timespec(time_left(until)) : timespec{};
  lock.unlock();
  {
    const SignalsAllowed allowed;
    ::ppoll(set.data(), set.size(), until != never ? &timeout : nullptr, nullptr);
  }
  if (doorbell != nullptr && set[0].revents != 0) {
    doorbell->silence();
  }
  lock.lock();
}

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
    if (holder_sleeps_) {
      const Uncancellable uncancellable;
      transport().wake(get());
    }
    mutex_.lock();
    --contenders_;
  }
  on_locked();
}

void SharedLoop::on_locked() {
  holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &holders_cancel_state_);
}

bool SharedLoop::try_lock() {
  const bool locked = mutex_.try_lock();
  if (locked) {
    on_locked();
  }
  return locked;
}

void SharedLoop::unlock() {
  decltype(to_wake_) woken;
  if (!to_wake_.empty()) {
    woken.swap(to_wake_);
  }
  const int cancel_state = holders_cancel_state_;
  holder_.store({}, std::memory_order_relaxed);
  mutex_.unlock();
  while (Waiter* waiter = take_front(woken)) {
    ::sem_post(&waiter->semaphore_);
  }
  ::pthread_setcancelstate(cancel_state, nullptr);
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

bool SharedLoop::catch_up(Lock& lock, const std::uint64_t& events) {
  // Peers that come and go all the time must not keep the queued calls waiting.
  constexpr int max_polls = 128;
  for (int polls = 0; polls < max_polls; ++polls) {
    const std::uint64_t before = events;
    if (const bool more = poll(lock); events == before) {
      return more;
    }
  }
  return true;
}

SharedLoop::Driver SharedLoop::drive() {
  ++drivers_;
  return Driver(this);
}

void SharedLoop::StopDriving::operator()(SharedLoop* loop) const {
  --loop->drivers_;
  loop->alert_leader();
}

void SharedLoop::alert_leader() const {
  if (leader_sleeps_) {
    alarm_.ring();
  }
}

/// A thread that has the loop to itself saves a system call by sleeping inside it, with the lock.
/// It cannot be cancelled there, so that sleep is short. False if it is not alone.
bool SharedLoop::sleep_locked() {
  constexpr Duration longest = std::chrono::milliseconds(20);
  if (drivers_ != 0 || !followers_.empty() || waking_ != 0 || SignalsBlocked::on_this_thread()) {
    return false;
  }
  holder_sleeps_ = true;
  const bool is_alone = contenders_ == 0;
  if (is_alone) {
    transport().wait(get(), longest.count());
  }
  holder_sleeps_.store(false, std::memory_order_relaxed);
  return is_alone;
}

void SharedLoop::lead(Lock& lock, Waiter& waiter, Time until) {
  leader_ = &waiter;
  for (bool may_keep_lock = until == never; !waiter.done_;) {
    if (!poll(lock) && !waiter.done_ && !(std::exchange(may_keep_lock, false) && sleep_locked())) {
      leader_sleeps_ = true;
      sleep_unlocked(lock, &alarm_, transport().descriptor(get()), until);
      leader_sleeps_ = false;
    }
    if (has_passed(until)) {
      return;
    }
  }
}

void SharedLoop::pass_on_lead() {
  leader_ = nullptr;
  leader_sleeps_ = false;
  if (waking_ != 0) {
    // Woken threads have yet to take the lock. The last one picks the next leader, unless a new
    // call has taken the lead.
    return;
  }
  if (!followers_.empty()) {
    wake(followers_.front());
  } else if (drivers_ != 0) {
    transport().wake(get());
  }
}

void SharedLoop::wake(Waiter& follower) {
  follower.sleeps_ = false;
  follower.hook_.unlink();
  to_wake_.push_back(follower);
  ++waking_;
}

void SharedLoop::follow(Lock& lock, Waiter& waiter, Time until) {
  waiter.sleeps_ = true;
  followers_.push_back(waiter);
  bool woken = false;
  const ScopeExit stop_following([&] {
    lock.lock();
    if (std::exchange(waiter.sleeps_, false)) {
      waiter.hook_.unlink();
      return;
    }
    // The thread that wakes it may not have posted yet, and must find the semaphore alive.
    while (!woken) {
      woken = take(waiter.semaphore_, never);
    }
    --waking_;
  });
  lock.unlock();
  const SignalsAllowed allowed;
  woken = take(waiter.semaphore_, until);
}

void SharedLoop::wait(Lock& lock, Waiter& waiter, Time until) {
  // A thread whose own wait is over may have been woken to take the lead, and passes that on too.
  const ScopeExit leave([&] {
    if (!lock) {
      lock.lock();
    }
    if (leader_ == nullptr || leader_ == &waiter) {
      pass_on_lead();
    }
  });
  while (!waiter.done_ && leader_ != nullptr && !has_passed(until)) {
    follow(lock, waiter, until);
  }
  if (leader_ == nullptr) {
    lead(lock, waiter, until);
  }
}

bool SharedLoop::wait_briefly(Lock& lock, Waiter& waiter) {
  constexpr Duration longest = std::chrono::milliseconds(250);
  constexpr int share = 10;
  const Time start = read_clock();
  // A short debt is left to the next wait, so that quick clients are all served.
  if (waits_paid_at_ > start + longest) {
    return false;
  }
  wait(lock, waiter, start + longest);
  waits_paid_at_ = std::max(waits_paid_at_, start) + share * (read_clock() - start);
  return true;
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

void describe(SharedLoop& loop, const rpcrdma_program& program) {
  const SharedLoop::Lock lock(loop);
  rpcrdma_error error{};
  check(transport().describe(loop.get(), &program, &error), error);
}

}  // namespace rpcrdma::tirpc
