// Replies that come after their dispatch routine has returned.
//
// On TCP such a reply works until the connection's next call is read, and a libtirpc client makes
// that only once it has given the first up. Our clients let threads call at once, and say so. Such
// a call must not be answered by the reply to an earlier one, so it comes on a further SVCXPRT, as
// if its client had made another connection.
#include <sys/timerfd.h>

#include <algorithm>

#include "base/clock.hpp"
#include "tirpc/listener_xprt.hpp"

namespace rpcrdma::tirpc {
namespace {

/// Another implementation does not say whether it waits for a reply, or only for its credit.
constexpr std::chrono::seconds first_patience(2);

/// A connection can end where TCP's would not have, so a program may hold a stale SVCXPRT.
constexpr std::size_t max_closed = 1024;

}  // namespace

void ListenerXprt::await_reply(RequestQueue& queue) {
  rpcrdma_connection* connection = queue.connection.shared()->connection;
  queue.connection.defer();
  has_awaited_ = true;
  if (connection == nullptr) {
    stop_awaiting(queue);
    return;
  }
  if ((transport().info(connection)->extensions & RPCRDMA_EXTENSION_OVERLAP) != 0) {
    return;
  }
  if (!replies_late_ && connections_.find(connection)->second.batches) {
    stop_awaiting(queue);
    return;
  }
  queue.ends_at = read_clock() + (replies_late_ ? loop_->options().stall_timeout : first_patience);
  timed_.push_back(queue);
  if (queue.ends_at < due_) {
    set_timer(queue.ends_at);
  }
}

void ListenerXprt::stop_awaiting(RequestQueue& queue, ConnectionXprt::Caller caller) {
  queue.timed_hook.unlink();
  if (!queue.connection.is_busy()) {
    queue.connection.end(caller);
  }
}

bool ListenerXprt::make_way(RequestQueue& queue) {
  const rpcrdma_request& request = *queue.requests.front();
  Peer& peer = connections_.find(request.connection)->second;
  if ((request.flags & RPCRDMA_OVERLAPS) == 0) {
    using enum ConnectionXprt::Caller;
    const bool is_timed = queue.timed_hook.is_linked();
    peer.batches |= is_timed && queue.connection.is_unanswered();
    for (RequestQueue* each : peer.queues) {
      stop_awaiting(*each, is_timed ? may_wait : has_given_up);
    }
  }
  const auto free = std::ranges::find_if_not(
      peer.queues, [](const RequestQueue* each) { return each->connection.is_unanswered(); });
  RequestQueue* next = free != peer.queues.end() ? *free : nullptr;
  if (next == &queue) {
    queue.timed_hook.unlink();
    return true;
  }
  if (next == nullptr &&
      shielded([&] { return next = &add_queue(peer, queue.connection.shared()), 0; }) != 0) {
    log_refusal(request.connection, rpcrdma_last_error());
    hang_up(queue);
    return false;
  }
  std::swap(next->requests, queue.requests);
  peer.current = next;
  schedule(*next);
  return false;
}

/// Setting it also makes it unreadable.
void ListenerXprt::set_timer(Time due) {
  using namespace std::chrono_literals;
  const Duration time = due != never ? due.time_since_epoch() : Duration{};
  const itimerspec setting{{}, {time / 1s, (time % 1s).count()}};
  ::timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
  due_ = due;
}

void ListenerXprt::end_overdue(Time now) {
  Time next = never;
  for (auto each = timed_.begin(); each != timed_.end();) {
    if (RequestQueue& queue = *each++; queue.ends_at > now) {
      next = std::min(next, queue.ends_at);
    } else {
      connections_.find(queue.connection.shared()->connection)->second.batches |=
          queue.connection.is_unanswered();
      stop_awaiting(queue);
    }
  }
  set_timer(next);
}

void ListenerXprt::reply_by_parent(CallNumber call, rpc_msg& message) const {
  child_replies_.send(call, message, loop_->options().max_message);
}

void ListenerXprt::take_child_replies() {
  for (std::optional<ChildReplies::Reply> reply; child_replies_.take(reply);) {
    note_late_reply();
    const auto queue = std::ranges::find(queues_, reply->call, &RequestQueue::call);
    if (queue != queues_.end()) {
      queue->connection.reply_with(reply->bytes);  // which refuses the call if there are none
    }
  }
}

void ListenerXprt::free_queue(RequestQueue& queue) {
  if (!queue.connection.may_be_held()) {
    queues_.erase(queue.place);
    return;
  }
  queue.close();
  queue.connection.xprt()->xp_fd = -1;
  closed_.splice(closed_.end(), queues_, queue.place);
  if (closed_.size() > max_closed) {
    closed_.pop_front();
  }
}

}  // namespace rpcrdma::tirpc
