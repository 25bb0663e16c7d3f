#include "protocol/call_queue.hpp"

#include <fmt/format.h>

#include "base/trace.hpp"
#include "protocol/requester.hpp"

namespace rpcrdma::protocol {
namespace {

/// For a call whose reply came just in time.
constexpr std::chrono::seconds time_to_revoke(2);

[[noreturn, gnu::cold, gnu::noinline]] void refuse(const Call& call, std::size_t max_message) {
  if (call.message.size() > max_message) {
    throw Failure(Errc::too_big,
                  fmt::format("a call of {} bytes is over `max_message`, which is {}",
                              call.message.size(), max_message));
  }
  throw Failure(Errc::invalid_argument,
                "a call must start with an RPC version 2 call header, and be whole words of XDR");
}

[[gnu::noinline]] void find_shape(Call& call, const binding::Procedure* procedure,
                                  std::size_t arguments) {
  call.procedure = nullptr;
  call.shape.clear();
  if (procedure != nullptr) {
    wire::Reader in(call.message);
    in.skip(arguments);
    try {
      binding::read_arguments(*procedure, in, call.shape);
    } catch (const std::bad_alloc&) {
      call.shape.clear();
      call.has_open_item = false;
      throw;
    }
    call.procedure = procedure;
  }
}

}  // namespace

void CallQueue::inspect(Call& call) const {
  const std::size_t arguments = wire::find_arguments(call.message, call.rpc);
  if (arguments == 0 || call.message.size() % word_size != 0 ||
      call.message.size() > max_message_) {
    refuse(call, max_message_);
  }
  // The object still has the shape of the last call that it was.
  const binding::Procedure* procedure = catalog_.find(call.rpc);
  if (procedure != call.procedure || (procedure != nullptr && procedure->depends_on_arguments())) {
    find_shape(call, procedure, arguments);
    call.has_open_item = call.shape.results && call.shape.results->first_item > max_message_;
  }
  call.reply_limit = max_message_;
  if (call.no_reply) [[unlikely]] {
    call.marks = wire::no_reply_mark;
  } else if (call.max_reply != 0) {
    call.marks = 0;
    call.reply_limit = std::min(call.max_reply, max_message_);
  } else {
    const bool is_open = call.shape.is_open || (call.has_open_item && call.result_buffer.empty());
    call.marks = is_open ? wire::any_size_mark : 0;
  }
}

void CallQueue::submit(Call& call) {
  inspect(call);
  call.stage = Call::Stage::waiting;
  call.sequence = ++last_sequence_;
  if (call.in_order) [[unlikely]] {
    in_order_.push_back(call);
  }
  if (call.deadline != never) {
    deadlines_.add(call);
  }
}

void CallQueue::take_back(Calls& calls) {
  const auto is_older = [](const Call& a, const Call& b) { return a.sequence < b.sequence; };
  calls.sort(is_older);
  waiting_.merge(calls, is_older);
}

void CallQueue::cancel(Call& call) {
  if (call.finished) {
    return;
  }
  if (call.stage == Call::Stage::revoking) {
    call.failure = Error(Errc::cancelled);  // it finishes as soon as the peer's access has ended
  } else {
    give_up(call, Errc::cancelled);
  }
}

void CallQueue::cancel_all() {
  calls_.for_each([this](Call& call) {
    if (call.stage != Call::Stage::settled) {
      cancel(call);
    }
  });
}

bool CallQueue::expire(Time now) {
  const bool any = next_deadline() <= now;
  while (next_deadline() <= now) {
    auto& call = static_cast<Call&>(deadlines_.take_next());
    if (call.stage != Call::Stage::revoking) {
      ++timeouts_;
      give_up(call, Errc::timed_out);
    } else if (!std::exchange(call.overdue, true)) {
      call.deadline = now + time_to_revoke;
      deadlines_.add(call);
    } else {
      call.requester->give_up_revoking();
    }
  }
  return any;
}

void CallQueue::give_up(Call& call, Errc why) {
  call.failure = Error(why);
  if (call.stage == Call::Stage::sent) {
    call.requester->take_back_unposted();
  }
  if (call.stage == Call::Stage::sent) {
    complete(call);
    call.requester->abandon(call);
    return;
  }
  if (why == Errc::timed_out && obstacle_) {
    call.failure = Error::with_text(
        why, [this] { return "timed out while there was no connection: " + obstacle_.text; });
  }
  fail_unsent(call);
}

[[gnu::noinline]] void CallQueue::fail_unsent(Call& call) {
  const std::uint64_t missing = call.in_order ? call.sequence : last_sequence_;
  complete(call);
  settle(call);
  if (!in_order_.empty()) {
    fail_in_order_after(missing,
                        {Errc::cancelled, "not sent, because an earlier call in its order failed"});
  }
}

void CallQueue::fail_in_order_after(std::uint64_t missing, const Error& why) {
  auto each = in_order_.end();
  while (each != in_order_.begin() && std::prev(each)->sequence > missing) {
    --each;
  }
  while (each != in_order_.end()) {
    if (Call& call = *each++; call.stage == Call::Stage::waiting) {
      fail(call, why);
    }
  }
}

void CallQueue::fail(Call& call, const Error& why) {
  if (!call.finished) {
    call.failure = why;
    complete(call);
  }
  settle(call);
}

void CallQueue::fail(Calls& calls, const Error& why) {
  const bool breaks_order = std::ranges::any_of(calls, &Call::in_order);
  while (Call* call = take_front(calls)) {
    fail(*call, why);
  }
  if (breaks_order) {
    fail_in_order_after(0, why);
  }
}

void CallQueue::complete(Call& call) {
  if (call.failure) [[unlikely]] {
    call.reply.clear();
    call.first_item = {};
    call.results_offset = 0;
  }
  call.finished = true;
  if (call.deadline != never) {
    Deadlines::remove(call);
  }
  if (call.in_order) [[unlikely]] {
    call.by_order.unlink();
  }
  finished_.push_back(call);
  RPCRDMA_TRACE(call_done, call.requester != nullptr ? call.requester->trace_id() : nullptr,
                raw(call.rpc.xid), raw(call.failure.code), call.reply.size());
}

void CallQueue::settle(Call& call) {
  if (call.requester != nullptr) {
    call.requester->free_resources(call);
  }
  call.stage = Call::Stage::settled;
  call.by_stage.unlink();
  if (call.staged) [[unlikely]] {
    call.staged.reset();
  }
  if (call.released) [[unlikely]] {
    recycle(call);
  }
}

void CallQueue::release(Call& call) {
  call.released = true;
  if (call.stage == Call::Stage::settled) {
    recycle(call);
  }
}

void CallQueue::discard(Call& draft) {
  draft.staged.reset();
  recycle(draft);
}

void CallQueue::recycle(Call& call) {
  call.drop_plan();
  call.received.reset();
  call.message.clear();
  call.deadline = never;
  call.result_buffer = {};
  call.max_reply = 0;
  call.first_item = {};
  call.results_offset = 0;
  call.failure.code = {};
  call.reply.clear();
  call.in_order = call.no_reply = call.counts_reply = call.short_reply = false;
  call.has_run = call.is_pinned = false;
  call.follows_original = call.finished = call.released = call.overdue = false;
  call.kept = Call::Kept::no;
  call.transmissions = 0;
  call.retries = 0;
  calls_.put(call);
}

void CallQueue::drop_memory() {
  calls_.for_each([](Call& call) {
    call.exposures.clear();
    call.drop_plan();
    call.staged.reset();
    call.received.reset();
  });
}

}  // namespace rpcrdma::protocol
