// What a ListenerXprt does when one of its descriptors is readable.
#include <algorithm>

#include "base/clock.hpp"
#include "tirpc/listener_xprt.hpp"

#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#endif

namespace rpcrdma::tirpc {
namespace {

/// After this long, libtirpc's other transports get a turn, and so do new requests.
constexpr std::chrono::microseconds turn_length(500);

/// svc_exit() frees the poll array, and registering anything would undo that.
bool is_exiting() {
  return svc_pollfd == nullptr;
}

bool may_have_threads() {
#if __has_include(<sys/single_threaded.h>)
  return __libc_single_threaded == 0;
#else
  return true;
#endif
}

}  // namespace

/// One thread's work for one readable descriptor. It holds the loop's lock, except in routines.
class ListenerXprt::Turn : Immovable {
 public:
  explicit Turn(ListenerXprt& owner)
      : owner_(owner), lock_(*owner.loop_), driver_(owner.loop_->drive()) {
    ++owner_.turns_;
    owner_.loop_->serve_on_this_thread();
  }

  ~Turn() {
    if (!lock_) {
      return;  // a routine has forked, and this is the child
    }
    const bool is_last = --owner_.turns_ == 0 && owner_.doomed_;
    owner_.update_doorbell();
    driver_.reset();
    lock_.unlock();
    if (is_last) {
      owner_.destroy();
    }
  }

  SharedLoop::Lock& lock() { return lock_; }

  void poll() {
    owner_.is_resumed_ = false;
    owner_.wants_poll_ = owner_.loop_->poll(lock_);
  }
  /// A long routine, on any transport, ends a turn. Connections may have ended while it ran.
  void catch_up() {
    if (owner_.is_resumed_) {
      poll();
    }
    owner_.wants_poll_ = owner_.loop_->catch_up(lock_, owner_.events_);
    const Time now = read_clock();
    end_ = now + turn_length;
    if (owner_.calls_dispatched_ != 0 && forks_begun() != owner_.forks_before_) {
      owner_.take_child_replies();
    }
    if (now >= owner_.due_) {
      owner_.end_overdue(now);
    }
  }

  [[nodiscard]] bool may_dispatch() const { return lock_ && !owner_.doomed_ && !is_exiting(); }
  [[nodiscard]] bool is_over() const { return read_clock() >= end_; }

 private:
  ListenerXprt& owner_;
  SharedLoop::Lock lock_;
  SharedLoop::Driver driver_;
  Time end_;
};

void ListenerXprt::serve_listener() {
  const int claimed = shielded([this] { return listener_.claim() ? 1 : 0; });
  if (claimed == 0) {
    unregister();
  }
  if (claimed != 1) {
    return;
  }
  Turn turn(*this);
  listener_thread_ = std::this_thread::get_id();
  // The shared descriptor is readable too, and serves a call with fewer system calls. If the
  // program has not got to that descriptor by the next time, the listener does the work.
  has_yielded_ = !has_yielded_ && shared_is_registered_ && !shared_is_busy_ && accepted_.empty();
  if (has_yielded_) {
    return;
  }
  turn.catch_up();
  register_accepted();
  for (auto each = ready_.begin(); each != ready_.end();) {
    if (RequestQueue& queue = *each++; queue.is_registered) {
      ring(queue);
    }
  }
}

/// Only the listener's turn adds to libtirpc's poll array. Programs read the array without a lock,
/// and expect it to grow only while they serve a listener.
void ListenerXprt::register_accepted() {
  while (!accepted_.empty() && !is_exiting()) {
    if (!std::exchange(shared_is_registered_, true)) {
      ::xprt_register(shared_xprt_.get());
    }
    RequestQueue& queue = *take_front(accepted_);
    if (queue.doorbell) {
      ::xprt_register(queue.connection.xprt());
      queue.is_registered = true;
    }
    schedule(queue);
  }
}

void ListenerXprt::serve_shared() {
  if (loop_->is_inherited()) {
    ::xprt_unregister(shared_xprt_.get());
    return;
  }
  Turn turn(*this);
  if (std::exchange(shared_is_busy_, true)) {
    return;  // a routine runs a loop of its own, which the listener serves
  }
  const ScopeExit leave([this] { shared_is_busy_ = has_yielded_ = false; });
  turn.catch_up();
  for (bool more = wants_poll_; turn.may_dispatch() && (more || !ready_.empty());) {
    if (RequestQueue* next = take_front(ready_)) {
      const bool has_own_thread =
          next->is_registered && listener_thread_ != std::this_thread::get_id();
      has_own_thread ? ring(*next) : dispatch(turn.lock(), *next);
      more = true;
    } else {
      turn.poll();
      more = wants_poll_;
    }
    if ((more || !ready_.empty()) && turn.is_over()) {
      break;
    }
  }
}

void ListenerXprt::resume_loop() {
  if (shared_is_busy_ && !wants_poll_) {
    transport().resume(loop_->get());
    wants_poll_ = is_resumed_ = true;
  }
}

void ListenerXprt::serve_connection(RequestQueue& queue) {
  if (loop_->is_inherited()) {
    ::xprt_unregister(queue.connection.xprt());
    return;
  }
  Turn turn(*this);
  if (std::exchange(queue.is_rung, false) && queue.doorbell) {
    queue.doorbell->silence();
  }
  ++queue.users;
  const ScopeExit leave([&] {
    if (!turn.lock()) {
      return;
    }
    if (--queue.users == 0 && queue.has_ended()) {
      free_queue(queue);
    } else {
      schedule(queue);
    }
  });
  turn.catch_up();
  while (turn.may_dispatch() && queue.is_ready()) {
    dispatch(turn.lock(), queue);
    if (turn.is_over()) {
      break;
    }
  }
}

void ListenerXprt::dispatch(SharedLoop::Lock& lock, RequestQueue& queue) {
  rpcrdma_request& request = *queue.requests.front();
  if (max_record_ > 0 && request.size > static_cast<std::size_t>(max_record_)) {
    log_refusal(request.connection, "a call is over SVCSET_CONNMAXREC");
    hang_up(queue);
    return;
  }
  queue.hook.unlink();
  if (has_awaited_ && !make_way(queue)) {
    return;
  }
  queue.requests.pop_front();
  ++queue.users;
  forks_before_ = calls_dispatched_ == 0 ? forks_begun() : forks_before_;
  queue.call = CallNumber{++calls_dispatched_};
  queue.connection.begin(request);
  SVCXPRT* xprt = queue.connection.xprt();
  bool has_returned = false;
  // libtirpc finds an SVCXPRT by its descriptor, so a connection without one borrows a place.
  if (!queue.is_registered) {
    xprt->xp_fd = shared_descriptor_.get();
    ::xprt_unregister(shared_xprt_.get());
    ::xprt_register(xprt);
    shielded([&] { return queue.names.emplace(xprt->xp_fd, queue.ends()), 0; });
  }
  // Another thread may have to poll while the routine runs. Ringing costs two system calls.
  if (may_have_threads() || !ready_.empty()) {
    update_doorbell();
  }
  ++routines_;
  // Also when the routine throws, or its thread is cancelled.
  const ScopeExit end_request([&] {
    if (!lock) {
      return;
    }
    --routines_;
    if (!queue.is_registered) {
      ::xprt_unregister(xprt);
      if (!is_exiting()) {
        ::xprt_register(shared_xprt_.get());
      }
    }
    if (queue.is_doomed) {
      hang_up(queue);
    }
    if (has_returned && queue.connection.is_awaited()) {
      await_reply(queue);
    } else {
      queue.connection.end();
    }
    --queue.users;
    schedule(queue);
  });
  const bool selected = is_selected(loop_->options(), request.program);
  loop_->run_unlocked(lock,
                      [&] { selected ? ::svc_getreq_common(xprt->xp_fd) : ::svcerr_noprog(xprt); });
  has_returned = true;
}

void ListenerXprt::schedule(RequestQueue& queue) {
  if (!queue.has_ended()) {
    if (queue.is_ready() && !queue.is_rung && !queue.hook.is_linked()) {
      ready_.push_back(queue);
    }
  } else if (queue.users == 0 && queue.is_registered) {
    ring(queue);  // as on TCP, the thread that serves a descriptor closes it
  } else if (queue.users == 0) {
    free_queue(queue);
  }
}

void ListenerXprt::ring(RequestQueue& queue) {
  queue.hook.unlink();
  if (!std::exchange(queue.is_rung, true) && queue.doorbell) {
    queue.doorbell->ring();
  }
}

void ListenerXprt::update_doorbell() {
  // While the shared descriptor is busy, only the connections with descriptors can be served.
  const bool has_requests =
      shared_is_busy_ ? std::ranges::any_of(ready_, &RequestQueue::is_registered) : !ready_.empty();
  const bool has_work = wants_poll_ || has_requests || !accepted_.empty();
  if (std::exchange(is_rung_, has_work) != has_work) {
    has_work ? doorbell_.ring() : doorbell_.silence();
  }
}

void ListenerXprt::notify() {
  // A turn that is outside its routine has yet to update the doorbell.
  if (turns_ == routines_) {
    update_doorbell();
  }
}

}  // namespace rpcrdma::tirpc
