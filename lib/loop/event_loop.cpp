#include "loop/event_loop.hpp"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>

#include "base/clock.hpp"

namespace rpcrdma::loop {
namespace {

/// This few sources are asked directly, which saves a system call for each message.
constexpr std::size_t max_spun_on = 2;
/// Meanwhile the passive ones, such as a listener, are looked at only this often.
constexpr std::chrono::milliseconds look_interval(1);
/// From here on, the thread that a spin waits for may be waiting for this processor.
constexpr std::chrono::microseconds yield_after(15);

constexpr std::uint32_t edges = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET;

}  // namespace

Source::Source(EventLoop& loop) : loop_(loop) {
  ++loop.source_count_;
  loop.review_soon();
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
  loop_.review_soon();
}

void Source::wake() noexcept {
  std::unique_lock lock(loop_.woken_mutex_);
  if (!woken_.is_linked()) {
    loop_.woken_.push_back(*this);
    loop_.has_woken_ = true;
    lock.unlock();  // the loop's thread may run at once, and needs it
    loop_.wake();
  }
}

void Source::add_watch(int descriptor, std::uint32_t events) {
  if (std::ranges::find(watches_, descriptor, &Watch::descriptor) == watches_.end()) {
    std::list<Watch> fresh{{this, descriptor}};
    loop_.add_to_set(descriptor, events, &fresh.front());
    watches_.splice(watches_.end(), fresh);
  }
}

void Source::watch(std::span<const int> descriptors) {
  for (const int descriptor : descriptors) {
    add_watch(descriptor, edges);
  }
}

void Source::watch_anew() {
  for (Watch& each : watches_) {
    ::epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_DEL, each.descriptor, nullptr);
    loop_.add_to_set(each.descriptor, edges, &each);
  }
}

void Source::watch_level(int descriptor) {
  add_watch(descriptor, EPOLLIN);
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
  add_to_set(waker_.get(), EPOLLIN | EPOLLET, nullptr);
  add_to_set(timer_.get(), EPOLLIN | EPOLLET, nullptr);
}

void EventLoop::add_to_set(int descriptor, std::uint32_t events, Source::Watch* watch) {
  epoll_event event{.events = events, .data = {.ptr = watch}};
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
  review_at_ = std::min(review_at_, due);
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

[[gnu::noinline]] void EventLoop::rest(Source& source) {
  source.awake_.unlink();
  source.empty_polls_ = 0;
  if (source.weight_ != 0) {
    --awake_count_;
    review_soon();
  }
}

void EventLoop::flush() {
  for (Source& source : awake_) {
    source.flush();
  }
}

[[gnu::noinline]] int EventLoop::take_edges(int timeout_ms) {
  std::array<epoll_event, 64> events;  // NOLINT(*-member-init)
  const int count =
      std::max(::epoll_wait(epoll_.get(), events.data(), events.size(), timeout_ms), 0);
  for (const epoll_event& event : std::span(events).first(static_cast<std::size_t>(count))) {
    if (auto* watch = static_cast<Source::Watch*>(event.data.ptr)) {
      watch->source->hung_up_ |= (event.events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
      watch->source->signalled(watch->descriptor, event.events);
      rouse(*watch->source);
    }
  }
  if (has_woken_) {
    rouse_woken();
  }
  return count;
}

Time EventLoop::next_due() const {
  return timers_.empty() ? never : timers_.begin()->due_;
}

/// Whether polling the awake sources finds all input that is urgent.
bool EventLoop::asks_all_sources() const {
  return source_count_ == awake_count_ && awake_count_ <= max_spun_on;
}

void EventLoop::run_timers(Time now) {
  timer_set_for_ = timer_set_for_ <= now ? never : timer_set_for_;
  while (next_due() <= now) {
    Source& source = *timers_.begin();
    source.timer_.unlink();
    source.due_ = never;
    rouse(source);
  }
}

[[gnu::noinline]] void EventLoop::on_empty_poll(Source& source) {
  if ((awake_count_ > max_spun_on || source.weight_ == 0) &&
      ++source.empty_polls_ > source.polls_before_sleep() && source.arm()) {
    rest(source);
  }
}

void EventLoop::poll_awake(Time now) {
  for (auto each = awake_.begin(); each != awake_.end();) {
    // Only after the poll is the next one known, since a handler may have woken others.
    if (each->poll(now)) {
      each++->empty_polls_ = 0;
      has_worked_ = true;
    } else {
      on_empty_poll(*each++);
    }
  }
}

/// Makes an edge at `due`, unless one comes earlier.
void EventLoop::set_timer(Time due) {
  if (due < timer_set_for_) {
    const auto seconds = std::chrono::floor<std::chrono::seconds>(due.time_since_epoch());
    const itimerspec setting{{}, {seconds.count(), (due.time_since_epoch() - seconds).count()}};
    static_cast<void>(::timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr));
    timer_set_for_ = due;
  }
}

[[gnu::noinline]] bool EventLoop::prepare_to_sleep() {
  for (auto each = awake_.begin(); each != awake_.end();) {
    if (Source& source = *each++; source.arm()) {
      rest(source);
    }
  }
  set_timer(next_due());
  return awake_.empty();
}

/// Takes the edges. With `is_sample`, the spinner learns how long that took.
void EventLoop::look(Time now, bool is_sample) {
  looked_at_ = now;
  edges_taken_ = take_edges();
  if (is_sample && edges_taken_ <= 1 && spinner_.adapts()) {
    spinner_.on_wake_up(read_clock() - now);
  }
}

/// Rouses the sources that have an edge or are due.
[[gnu::noinline]] void EventLoop::review(Time now) {
  const bool has_slept = std::exchange(asleep_, false);
  if (!std::exchange(is_resumed_, false) &&
      (has_slept || now >= looked_at_ + look_interval || !asks_all_sources() || awake_.empty())) {
    // After wait(), only the looks by the clock can be timed.
    look(now, has_slept || (!spins_on_sources_ && awake_count_ <= max_spun_on));
  } else if (has_woken_) {
    rouse_woken();
  }
  run_timers(now);
  spins_on_sources_ = spinner_.spins(now) && awake_count_ <= max_spun_on;
  review_at_ = asks_all_sources()
                   ? std::min({looked_at_ + look_interval, next_due(), timer_set_for_})
                   : Time();
}

/// After a pass that found nothing. Returns as poll() does.
[[gnu::noinline]] bool EventLoop::spin_or_sleep(Time now) {
  const bool has_looked = looked_at_ == now;
  // An edge that has been taken may be that of wake(), which our caller has to see.
  if (has_looked && std::exchange(edges_taken_, 0) != 0) {
    return true;
  }
  if (spinner_.keep_spinning(now)) {
    if (yields_ && spinner_.waited(now) >= yield_after) {
      ::sched_yield();
    }
    if (!spins_on_sources_ || awake_.empty()) {
      review_soon();
    }
    return true;
  }
  review_soon();
  // Spinning leaves edges behind, of input that it has already found.
  if (spins_on_sources_ && !has_looked && take_edges() != 0) {
    return true;
  }
  asleep_ = prepare_to_sleep();
  return !asleep_;
}

void EventLoop::wait(Time until) {
  if (asleep_) {
    // A timeout of epoll's would start a timer in each call. This one serves many.
    set_timer(until);
    take_edges(-1);
  }
  resume();
}

void EventLoop::wait_and_poll() {
  asleep_ = false;
  take_edges(awake_.empty() && prepare_to_sleep() ? -1 : 0);
  const Time now = read_clock();
  run_timers(now);
  poll_awake(now);
}

bool EventLoop::poll() {
  const Time now = read_clock();
  if (now >= review_at_ || has_woken_.load(std::memory_order_relaxed)) [[unlikely]] {
    review(now);
  }
  poll_awake(now);
  if (!has_worked_) {
    return spin_or_sleep(now);
  }
  has_worked_ = false;
  spinner_.on_work(now);
  return true;
}

}  // namespace rpcrdma::loop
