#include "tirpc/one_way_calls.hpp"

#include <algorithm>

#include "tirpc/shared_handle.hpp"

namespace rpcrdma::tirpc {
namespace {

constexpr std::size_t max_one_way_calls = 256;
constexpr std::size_t max_one_way_bytes = 16 * mib;
constexpr int stall_timeouts_in_lifetime = 100;
/// A peer with one thread answers no probe while it is busy. The transport keeps the connection
/// to such a peer only for calls that have a timeout, so these get one that never comes.
constexpr Duration endless_timeout = std::chrono::years(50);

Time now() {
  return std::chrono::steady_clock::now();
}

}  // namespace

/// Long enough for a busy peer. A peer that has died ends its connection much sooner.
Duration OneWayCalls::lifetime() const {
  return stall_timeouts_in_lifetime * loop_.options().stall_timeout;
}

/// One client must not hold up a server for longer than it can in other ways.
Duration OneWayCalls::patience() const {
  return role_ == Role::server ? loop_.options().stall_timeout : lifetime();
}

template <typename Condition>
bool OneWayCalls::wait_until(SharedLoop::Lock& lock, Condition condition) {
  if (condition()) {
    return true;
  }
  // Time in which nobody may have polled does not count, unless an earlier wait has been in vain.
  const Time start = stalled_ ? last_progress_ : now();
  while (!condition()) {
    Waiting waiting;
    waiting_.push_back(waiting);
    loop_.wait(lock, waiting.waiter, std::max(start, last_progress_) + patience());
    if (!waiting.waiter.is_done()) {
      stalled_ = true;
      return false;
    }
  }
  return true;
}

bool OneWayCalls::wait_for_room(SharedLoop::Lock& lock) {
  return wait_until(
      lock, [this] { return calls_.size() < max_one_way_calls && bytes_ < max_one_way_bytes; });
}

bool OneWayCalls::are_over_before(std::uint64_t number) const {
  return calls_.empty() || calls_.front().number >= number;
}

void OneWayCalls::wait_for_all(SharedLoop::Lock& lock) {
  wait_until(lock, [this, next = next_number_] { return are_over_before(next); });
}

void OneWayCalls::expire() {
  if (any() && now() >= last_progress_ + lifetime()) {
    for (const Call& call : calls_) {
      transport().cancel(call.reply);
    }
  }
}

int OneWayCalls::send(const std::shared_ptr<SharedHandle>& shared, rpcrdma_call call,
                      rpcrdma_error& error) {
  try {
    if (spare_.empty()) {
      spare_.emplace_back();
    }
  } catch (const std::bad_alloc&) {
    transport().buffer_put(shared->connection, call.message.buffer);
    throw;
  }
  Call& record = spare_.front();
  record.owner = this;
  record.place = spare_.begin();
  record.size = call.message.buffer->size;
  call.result = {};
  call.timeout_ns = static_cast<std::uint64_t>(endless_timeout.count());
  call.flags = RPCRDMA_IN_ORDER | RPCRDMA_NO_REPLY;
  call.context = &record;
  call.done = [](void* context, rpcrdma_reply*) {
    Call& done = *static_cast<Call*>(context);
    done.owner->on_done(done);
  };
  const int result = transport().call(shared->connection, &call, &record.reply, &error);
  if (result == 0) {
    last_progress_ = any() ? last_progress_ : now();
    record.number = next_number_++;
    bytes_ += record.size;
    calls_.splice(calls_.end(), spare_, record.place);
    any_.store(true, std::memory_order_relaxed);
    keep_until_done(shared);
  }
  return result;
}

void OneWayCalls::on_done(Call& call) {
  if (call.reply->error != 0) {
    on_failure(*call.reply);
  }
  transport().release(call.reply);
  bytes_ -= call.size;
  spare_.splice(spare_.begin(), calls_, call.place);
  last_progress_ = now();
  stalled_ = false;
  while (Waiting* waiting = take_front(waiting_)) {
    loop_.finish(waiting->waiter);
  }
  if (calls_.empty()) {
    any_.store(false, std::memory_order_relaxed);
    on_all_done();
  }
}

void OneWayCalls::on_failure(const rpcrdma_reply& reply) {
  const bool expired = reply.error == -ECANCELED && owner().connection != nullptr;
  const Error why =
      expired ? Error(Errc::timed_out, "the peer has ended none for 100 times `stall_timeout`")
              : Error(static_cast<Errc>(-reply.error), reply.error_text);
  // The program may make no further call that could report it.
  if (failures_++ == reported_ || why.code != last_failure_.code) {
    log_error(loop_.options(), "a call with a zero timeout failed", why.text);
  }
  last_failure_ = why;
}

const Error* OneWayCalls::take_failure(FailureCount& seen) {
  if (seen == failures_) {
    return nullptr;
  }
  seen = reported_ = failures_;
  return &last_failure_;
}

bool OneWayCalls::finish_at_exit(SharedLoop::Lock& lock, Time /*exit_began*/) {
  return poll_at_exit(
      lock, [this, next = next_number_] { return are_over_before(next); },
      [this, start = now()] { return std::max(start, last_progress_) + patience(); });
}

const char* OneWayCalls::what_is_left() const {
  return "calls with a zero timeout are left, and may not run";
}

}  // namespace rpcrdma::tirpc
