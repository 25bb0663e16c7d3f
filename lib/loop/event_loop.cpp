#include "loop/event_loop.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>

namespace rpcrdma::loop {
namespace {

/// This few sources are asked directly, which saves a system call for each message.
constexpr std::size_t max_spun_on = 2;
/// Meanwhile the others, such as a listener, are looked at only this often.
constexpr std::chrono::microseconds look_interval(100);

}  // namespace

Source::Source(EventLoop& loop) : loop_(loop) {
  ++loop.source_count_;
}

Source::~Source() {
  unwatch();
  if (awake_.is_linked()) {
    loop_.rest(*this);
  }
  loop_.source_count_ -= weight_;
  const std::lock_guard lock(loop_.woken_mutex_);
  woken_.unlink();
}

void Source::set_passive(bool is_passive) {
  const std::size_t before = std::exchange(weight_, is_passive ? 0 : 1);
  loop_.source_count_ = loop_.source_count_ - before + weight_;
  if (awake_.is_linked()) {
    loop_.awake_count_ = loop_.awake_count_ - before + weight_;
  }
}

void Source::wake() noexcept {
  const std::lock_guard lock(loop_.woken_mutex_);
  if (!woken_.is_linked()) {
    loop_.woken_.push_back(*this);
    loop_.has_woken_ = true;
    loop_.wake();
  }
}

void Source::watch(std::span<const int> descriptors) {
  for (const int descriptor : descriptors) {
    if (std::ranges::find(watches_, descriptor, &Watch::descriptor) == watches_.end()) {
      std::list<Watch> fresh{{this, descriptor}};
      loop_.add_to_set(descriptor, EPOLLIN | EPOLLOUT | EPOLLRDHUP, &fresh.front());
      watches_.splice(watches_.end(), fresh);
    }
  }
}

void Source::unwatch(int descriptor) {
  if (watches_.remove_if([&](const Watch& each) { return each.descriptor == descriptor; }) != 0) {
    ::epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_DEL, descriptor, nullptr);
  }
}

void Source::unwatch() {
  while (!watches_.empty()) {
    unwatch(watches_.front().descriptor);
  }
  hung_up_ = false;
}

EventLoop::EventLoop()
    : epoll_(::epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll instance"),
      waker_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd"),
      timer_(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
             "cannot create a timer") {
  // Each write and each expiry is an edge, so neither is ever read.
  add_to_set(waker_.get(), EPOLLIN, nullptr);
  add_to_set(timer_.get(), EPOLLIN, nullptr);
}

void EventLoop::add_to_set(int descriptor, std::uint32_t events, Source::Watch* watch) {
  epoll_event event{.events = events | EPOLLET, .data = {.ptr = watch}};
  if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) {
    throw Failure(system_error("cannot watch a descriptor"));
  }
}

[[gnu::noinline]] void EventLoop::rouse_woken() {
  const std::lock_guard lock(woken_mutex_);
  has_woken_ = false;
  while (Source* source = take_front(woken_)) {
    rouse(*source);
  }
}

[[gnu::noinline]] void EventLoop::reschedule(Source& source, Time due) {
  if (source.timer_.is_linked()) {
    source.timer_.unlink();
  }
  source.due_ = due;
  timers_.insert(source);
}

void EventLoop::wake() const {
  ::eventfd_write(waker_.get(), 1);
}

[[gnu::noinline]] void EventLoop::interrupt_sleep(Source& source) {
  asleep_ = false;
  source.flush();
  wake();
}

void EventLoop::end_sleep() {
  if (std::exchange(asleep_, false)) {
    wake();
  }
}

void EventLoop::rest(Source& source) {
  source.awake_.unlink();
  source.empty_polls_ = 0;
  awake_count_ -= source.weight_;
}

void EventLoop::flush() {
  for (Source& source : awake_) {
    source.flush();
  }
}

[[gnu::noinline]] bool EventLoop::take_edges() {
  std::array<epoll_event, 64> events;  // NOLINT(*-member-init)
  const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (const epoll_event& event :
       std::span(events).first(static_cast<std::size_t>(std::max(count, 0)))) {
    if (auto* watch = static_cast<Source::Watch*>(event.data.ptr)) {
      watch->source->hung_up_ |= (event.events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
      watch->source->signalled(watch->descriptor, event.events);
      rouse(*watch->source);
    }
  }
  if (has_woken_) {
    rouse_woken();
  }
  return count > 0;
}

void EventLoop::run_timers(Time now) {
  timer_set_for_ = timer_set_for_ <= now ? never : timer_set_for_;
  while (!timers_.empty() && timers_.begin()->due_ <= now) {
    Source& source = *timers_.begin();
    source.timer_.unlink();
    source.due_ = never;
    rouse(source);
  }
}

bool EventLoop::poll_awake(Time now) {
  bool worked = false;
  for (auto each = awake_.begin(); each != awake_.end();) {
    Source& source = *each;
    const bool busy = source.poll(now);
    ++each;  // only now, since a handler may have woken others
    worked |= busy;
    if (busy) {
      source.empty_polls_ = 0;
    } else if ((awake_count_ > max_spun_on || !source.spins_ || source.weight_ == 0) &&
               ++source.empty_polls_ > source.polls_before_sleep() && source.arm()) {
      rest(source);
    }
  }
  return worked;
}

[[gnu::noinline]] bool EventLoop::prepare_to_sleep() {
  for (auto each = awake_.begin(); each != awake_.end();) {
    if (Source& source = *each++; source.arm()) {
      rest(source);
    }
  }
  if (const Time due = timers_.empty() ? never : timers_.begin()->due_;
      due != never && due != timer_set_for_) {
    const auto seconds = std::chrono::floor<std::chrono::seconds>(due.time_since_epoch());
    const itimerspec setting{{}, {seconds.count(), (due.time_since_epoch() - seconds).count()}};
    static_cast<void>(::timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr));
    timer_set_for_ = due;
  }
  return awake_.empty();
}

bool EventLoop::poll() {
  const Time now = std::chrono::steady_clock::now();
  const bool look = std::exchange(asleep_, false) || now >= look_at_ ||
                    source_count_ > awake_count_ + 1 || awake_count_ > max_spun_on ||
                    (awake_.empty() && spinner_.spins());
  look_at_ = look ? now + look_interval : look_at_;
  const bool edges = look && take_edges();
  run_timers(now);
  spins_on_sources_ = spinner_.spins() && awake_count_ <= max_spun_on;
  const bool worked = poll_awake(now);
  if (std::exchange(touched_, false) || worked) {
    spinner_.on_work(now);
    return true;
  }
  // An edge that has been taken may be that of wake(), which our caller has to see.
  // Spinning leaves edges behind, of input that it has already found.
  if (edges || spinner_.keep_spinning(now) || (spins_on_sources_ && !look && take_edges())) {
    return true;
  }
  asleep_ = prepare_to_sleep();
  return !asleep_;
}

}  // namespace rpcrdma::loop
