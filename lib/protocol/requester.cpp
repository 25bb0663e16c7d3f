#include "protocol/requester.hpp"

#include <fmt/core.h>

#include "base/trace.hpp"
#include "protocol/call_chunks.hpp"

namespace rpcrdma::protocol {
namespace {

using Stage = Call::Stage;

/// The binds of a Read chunk and of one offered chunk, and the Send.
constexpr std::size_t max_work_per_call = memory::max_segments + 2;

/// A call that itself breaks the connection must not do so for ever.
constexpr std::uint8_t max_transmissions = 4;

/// For a call whose reply came just in time.
constexpr std::chrono::seconds time_to_revoke(2);

/// A call whose Read chunk the peer has not read cannot have run.
bool is_unread(const Call& call) {
  return std::ranges::any_of(call.exposures, [](const memory::Exposure& each) {
    return each.access == memory::Access::read && each.bytes_moved() < each.run.bytes.size();
  });
}

/// ERR_CHUNK carries no reason, so the text adds only what this end knows.
[[gnu::noinline]] Error error_from(const wire::Header& header, const Call& call) {
  if (header.error == wire::ErrorCode::vers) {
    return {Errc::err_vers, fmt::format("{}; it speaks versions {} to {}", explain(Errc::err_vers),
                                        header.lowest_version, header.highest_version)};
  }
  if (is_unread(call)) {
    return {Errc::err_chunk,
            "the peer answered ERR_CHUNK without reading the call, so that has not run; see the "
            "peer's log"};
  }
  Error error(Errc::err_chunk);
  const auto& results = call.shape.results;
  if (call.plan->offer == Offer::reply_chunk && call.max_reply == 0 &&
      (!results || results->excess != binding::Excess::none)) {
    error.text += fmt::format(". The call had room for a reply of {} bytes (`reply_size`)",
                              call.plan->offer_size);
  }
  return error;
}

}  // namespace

Requester::Requester(Channel& channel)
    : channel_(channel),
      buckets_(std::bit_ceil(channel.role == Role::client ? channel.options.credits
                                                          : channel.options.callback_credits)),
      in_flight_({buckets_.data(), buckets_.size()}) {}

Call& Requester::draft() {
  return calls_.get();
}

Error Requester::inspect(Call& call) const try {
  if (call.message.size() > channel_.options.max_message) {
    return {Errc::too_big, fmt::format("a call of {} bytes is over `max_message`, which is {}",
                                       call.message.size(), channel_.options.max_message)};
  }
  wire::Reader in(call.message);
  if (!wire::read_call(in, call.rpc) || call.message.size() % word_size != 0) {
    return {Errc::invalid_argument,
            "a call must start with an RPC version 2 call header, and be whole words of XDR"};
  }
  call.callers_xid = call.rpc.xid;
  call.procedure = channel_.catalog.find(call.rpc);
  if (call.procedure == nullptr || !binding::read_arguments(*call.procedure, in, call.shape)) {
    call.shape.clear();
  }
  return {};
} catch (const std::bad_alloc&) {
  return current_error();
}

Error Requester::submit(Call& call) {
  Error refusal = inspect(call);
  if (refusal) {
    if (refusal.code == Errc::too_big) {
      channel_.note_refusal(Xid{wire::Reader(call.message).word()}, refusal.text);
    }
    recycle(call);
    return refusal;
  }
  ++load_;
  call.stage = Stage::waiting;
  waiting_.push_back(call);
  if (call.deadline != never) {
    deadlines_.insert(deadlines_.end(), call);
  }
  return refusal;
}

void Requester::on_established() {
  wish_ = channel_.max_wish();
  obstacle_ = {};
  window_ = 1;  // until a reply says otherwise (RFC 8166, section 3.3.3)
}

bool Requester::transmit() {
  while (!waiting_.empty() && channel_.sends.has_room(max_work_per_call)) {
    Call& call = waiting_.front();
    // A retransmission waits for the reply to its first try, or for a new connection.
    const auto twin = in_flight_.find(call.rpc.xid);
    const bool has_twin = twin != in_flight_.end();
    if (channel_.awaited_replies >= window() ||
        (has_twin && twin->finished && channel_.role == Role::client)) {
      channel_.counters.credit_waits += std::exchange(short_of_credit_, true) ? 0 : 1;
      break_deadlock();
      return false;
    }
    short_of_credit_ = false;
    if (has_twin) {
      call.failure = Error(Errc::duplicate_xid);
    }
    const Errc why = has_twin ? Errc::duplicate_xid : prepare(call);
    if (why == try_later) {
      break_deadlock();
      return true;
    }
    if (why == Errc{}) {
      send(call);
      ++(call.transmissions++ == 0 ? channel_.counters.calls_sent : channel_.counters.retransmits);
    } else {
      finish(call);
      settle(call);
    }
  }
  return false;
}

/// A call waits for what abandoned calls hold. A server keeps the connection all the same, since
/// its client's own calls may be doing well.
[[gnu::noinline]] void Requester::break_deadlock() {
  const std::size_t callers = channel_.awaited_replies - (probe_ != nullptr ? 1 : 0);
  if (abandoned_ != 0 && abandoned_ == callers && channel_.role == Role::client) {
    channel_.fail({Errc::connection_lost,
                   "calls that were given up hold the credits, the memory or the XID that the next "
                   "one needs"});
  }
}

Errc Requester::prepare(Call& call) {
  // Both kinds of buffer come back as other calls end, so a shortage passes if there are any.
  const std::size_t owed = channel_.receives_owed();
  const bool is_alone = channel_.awaited_replies == 0;
  const Errc why = channel_.receives.fill(is_alone ? owed + 1 : owed, owed + 1);
  const bool has_receive = channel_.receives.posted() > owed;
  if (!has_receive && is_alone && why == Errc::locked_memory) {
    call.failure = channel_.registrar.failure(why, channel_.receives.pool().slab_size());
    return why;
  }
  if (!has_receive || channel_.sends.reserve() != Errc{}) {
    return try_later;
  }
  try {
    return prepare_chunks(channel_, call);
  } catch (const std::bad_alloc&) {
    unplan(call);
    call.failure = current_error();
    return call.failure.code;
  }
}

std::uint32_t Requester::credit_field(const Call& call) const {
  return call.no_reply && channel_.terms.no_reply ? wish_ | wire::no_reply_flag : wish_;
}

[[gnu::noinline]] void Requester::send_with_chunks(Call& call) {
  call.ticket = channel_.exposer.open(call.exposures);
  header_.xid = call.rpc.xid;
  header_.credit = credit_field(call);
  build_chunk_lists(channel_, call, header_, payload_);
  channel_.send(header_, payload_, std::nullopt, false);
}

void Requester::send(Call& call) {
  if (call.has_chunks()) {
    send_with_chunks(call);
  } else {
    channel_.send_bare(call.rpc.xid, credit_field(call), call.message);
  }

  call.stage = Stage::sent;
  call.by_stage.unlink();
  sent_.push_back(call);
  in_flight_.insert(call);
  ++channel_.awaited_replies;
  RPCRDMA_TRACE(call_sent, &channel_, raw(call.rpc.xid), call.rpc.program, call.rpc.procedure,
                call.message.size());
}

void Requester::probe() {
  if (sent_.empty() || channel_.awaited_replies >= window_ || !channel_.sends.has_room(1)) {
    return;
  }
  const wire::RpcCall& oldest = sent_.front().rpc;
  // Far from the XIDs that the caller is counting through.
  Xid xid{~raw(oldest.xid)};
  while (awaits(xid)) {
    xid = Xid{raw(xid) - 1};
  }
  const wire::NullCall message = wire::null_call(xid, oldest.program, oldest.version);
  Call& call = draft();
  call.message.append(message);
  call.max_reply = wire::max_reply_header_size;
  call.finished = call.released = true;
  try {
    if (inspect(call) || prepare(call) != Errc{}) {
      recycle(call);
      return;
    }
    send(call);
  } catch (const std::exception&) {
    recycle(call);
    throw;
  }
  ++load_;
  probe_ = &call;
  ++channel_.counters.probes;
}

bool Requester::has_patient_calls() const {
  return std::ranges::any_of(
      sent_, [](const Call& call) { return !call.finished && call.deadline != never; });
}

[[gnu::noinline]] bool Requester::on_invalidation(Xid xid, Handle handle) {
  const auto call = in_flight_.find(xid);
  return call != in_flight_.end() && channel_.exposer.invalidated(call->exposures, handle);
}

void Requester::on_reply(Arrival arrival) {
  const wire::Header& header = arrival.header;
  if (header.procedure == wire::Procedure::error && header.error == wire::ErrorCode::no_reply &&
      !channel_.terms.no_reply) {
    ++channel_.counters.dropped_malformed;
    return;
  }
  const auto found = in_flight_.find(header.xid);
  if (found == in_flight_.end()) {
    ++channel_.counters.dropped_unknown_xid;
    return;
  }
  Call& call = *found;
  window_ = std::clamp<std::uint32_t>(header.credit, 1, wish_);
  const bool was_probe = &call == probe_;
  land(call);

  if (call.finished) {
    channel_.counters.dropped_late += was_probe ? 0 : 1;
  } else {
    try {
      take_reply(call, arrival);
    } catch (const std::bad_alloc&) {
      call.failure = current_error();
    }
  }
  if (!call.exposures.empty()) {
    call.stage = Stage::revoking;
    revoking_.push_back(call);
    if (channel_.exposer.revoke(call.exposures)) {
      call.ticket = channel_.sends.last();
      return;
    }
  }
  conclude(call);
}

/// Whether RDMA_ERROR says of a call without a reply that it has run.
[[gnu::noinline]] bool Requester::has_run(const Call& call, wire::ErrorCode code) const {
  if (channel_.terms.no_reply) {
    return code == wire::ErrorCode::no_reply;
  }
  // Any other peer has only ERR_CHUNK to return the credit with.
  return code == wire::ErrorCode::chunk && !is_unread(call);
}

void Requester::take_reply(Call& call, Arrival& arrival) {
  const wire::Header& header = arrival.header;
  if (header.procedure == wire::Procedure::error &&
      !(call.no_reply && has_run(call, header.error))) {
    ++channel_.counters.errors_received;
    call.failure = error_from(header, call);
  } else if (call.no_reply) {
    ++channel_.counters.replies_received;
  } else if (call.max_reply != 0 && arrival.payload.size() > call.max_reply) {
    ++channel_.counters.dropped_oversize;
    call.failure = {Errc::too_big,
                    fmt::format("a reply of {} bytes is over the {} that its call allowed",
                                arrival.payload.size(), call.max_reply)};
  } else {
    ++channel_.counters.replies_received;
    channel_.counters.inline_bytes += arrival.payload.size();
    call.inline_reply = arrival.payload;
    if (header.has_chunks()) {
      accept_chunk_lists(channel_, call, header);
    }
    call.received = std::move(arrival.buffer);
  }
}

void Requester::on_send_progress() {
  while (!revoking_.empty() && channel_.sends.done(revoking_.front().ticket)) {
    conclude(revoking_.front());
  }
}

/// The call is no longer in flight, and its credit is free.
void Requester::land(Call& call) {
  call.by_xid.unlink();
  call.by_stage.unlink();
  --channel_.awaited_replies;
  if (&call == probe_) {
    probe_ = nullptr;
  } else if (call.finished) {
    --abandoned_;
  }
}

void Requester::conclude(Call& call) {
  if (!call.exposures.empty()) {
    channel_.exposer.release(call.exposures);
  }
  if (!call.finished && call.failure.code == Errc::err_chunk && !channel_.failure &&
      retry_longer(channel_.options, call)) {
    unplan(call);
    call.failure.code = {};
    call.transmissions = 0;
    call.stage = Stage::waiting;
    call.by_stage.unlink();
    waiting_.push_front(call);
    return;
  }
  if (!call.finished) {
    try {
      if (!call.failure && !call.no_reply) {
        rebuild_reply(channel_, call);
      }
    } catch (const std::bad_alloc&) {
      call.failure = current_error();
    }
    finish(call);
  }
  settle(call);
}

void Requester::cancel(Call& call) {
  if (call.finished) {
    return;
  }
  if (call.stage == Stage::revoking) {
    call.failure = Error(Errc::cancelled);  // it finishes as soon as the peer's access has ended
  } else {
    give_up(call, Errc::cancelled);
  }
}

void Requester::cancel_all() {
  fail_waiting(Error(Errc::cancelled));
  for (Call& call : sent_) {
    cancel(call);
  }
}

void Requester::expire(Time now) {
  while (next_deadline() <= now) {
    Call& call = *deadlines_.begin();
    call.by_deadline.unlink();
    if (call.stage == Stage::revoking && !std::exchange(call.overdue, true)) {
      call.deadline = now + time_to_revoke;
      deadlines_.insert(call);
    } else if (call.stage == Stage::revoking) {
      // RFC 8166, section 4.5.4.
      channel_.fail({Errc::timed_out, "the device did not end the peer's access in time"});
    } else {
      ++channel_.counters.timeouts;
      give_up(call, Errc::timed_out);
    }
  }
}

Time Requester::next_deadline() const {
  return deadlines_.empty() ? never : deadlines_.begin()->deadline;
}

void Requester::give_up(Call& call, Errc why) {
  call.failure = Error(why);
  if (why == Errc::timed_out && obstacle_) {
    call.failure = Error::with_text(
        why, [this] { return "timed out while there was no connection: " + obstacle_.text; });
  }
  finish(call);
  if (call.stage == Stage::waiting) {
    settle(call);
    return;
  }
  ++abandoned_;
  if (!channel_.exposer.withdraw(call.exposures, call.ticket)) {
    channel_.fail(
        {Errc::connection_lost,
         "the connection was closed to take back the memory of a call that was given up"});
    channel_.exposer.release(call.exposures);
  }
}

bool Requester::may_resend(const Call& call) const {
  // A security context does not outlive its connection on every server.
  if (channel_.role == Role::server || call.rpc.protection != wire::Protection::none ||
      call.no_reply || call.transmissions >= max_transmissions) {
    return false;
  }
  const Policy policy = channel_.options.retransmit;
  return policy == Policy::on || (policy == Policy::automatic && call.shape.may_resend);
}

void Requester::on_disconnect(const Error& why) {
  while (!revoking_.empty()) {
    revoking_.front().exposures.clear();  // its windows may be bound still, and cannot be reused
    conclude(revoking_.front());
  }
  for (Call& call : waiting_) {
    unplan(call);
  }
  // Backwards, so that calls are resent in the order in which they were sent.
  Calls lost;
  while (!sent_.empty()) {
    Call& call = sent_.back();
    land(call);
    retire_source(channel_, call);
    unplan(call);
    if (!call.finished && why.code != Errc::cancelled && may_resend(call)) {
      call.stage = Stage::waiting;
      waiting_.push_front(call);
    } else {
      lost.push_front(call);
    }
  }
  if (std::ranges::any_of(lost, &Call::in_order)) {
    waiting_.remove_and_dispose_if([](const Call& call) { return call.in_order; },
                                   [&lost](Call* call) { lost.push_back(*call); });
  }
  const Error loss =
      why.code == Errc::cancelled ? why : Error(Errc::connection_lost, why.text.c_str());
  while (Call* call = take_front(lost)) {
    if (!call->finished) {
      call->failure = loss;
      finish(*call);
    }
    settle(*call);
  }
  if (channel_.role == Role::server) {
    fail_waiting(loss);  // only a client connects again
  }
}

void Requester::fail_waiting(const Error& why) {
  while (Call* call = take_front(waiting_)) {
    call->failure = why;
    finish(*call);
    settle(*call);
  }
}

/// The next connection may have other thresholds, and will have other handles.
void Requester::unplan(Call& call) {
  if (call.has_chunks()) {
    channel_.exposer.release(call.exposures);
    call.source.clear();
    call.sink.clear();
    call.claim.shrink(0);
    call.placed = call.written = 0;
  }
  call.plan.reset();
}

void Requester::finish(Call& call) {
  if (call.failure) {
    if (call.failure.code == Errc::too_big || call.failure.code == Errc::locked_memory) {
      channel_.note_refusal(call.callers_xid, call.failure.text);
    }
    call.reply.clear();
    call.first_item = {};
    call.results_offset = 0;
  }
  call.finished = true;
  if (call.by_deadline.is_linked()) {
    call.by_deadline.unlink();
  }
  finished_.push_back(call);
  RPCRDMA_TRACE(call_done, &channel_, raw(call.rpc.xid), raw(call.failure.code), call.reply.size());
}

void Requester::settle(Call& call) {
  --load_;
  call.stage = Stage::settled;
  call.by_stage.unlink();
  if (call.has_chunks()) {
    call.source.clear();
    if (call.reply.size() == 0 || call.placed == 0) {
      call.sink.clear();
    }
    // What is left is the caller's to keep, for as long as it likes.
    call.claim.shrink(call.counts_reply && call.sink.bounce ? call.plan->offer_size : 0);
    channel_.registrar.on_unlocked();
  }
  call.staged.reset();
  if (call.released) {
    recycle(call);
  }
}

void Requester::release(Call& call) {
  call.released = true;
  if (call.stage == Stage::settled) {
    recycle(call);
  }
}

void Requester::recycle(Call& call) {
  unplan(call);
  call.message.clear();
  call.staged.reset();
  call.result_buffer = {};
  call.max_reply = 0;
  call.deadline = never;
  call.in_order = call.no_reply = call.counts_reply = false;
  call.failure.code = {};
  call.reply.clear();
  call.first_item = {};
  call.results_offset = 0;
  call.received.reset();
  call.finished = call.released = call.overdue = false;
  call.transmissions = 0;
  call.retries = 0;
  calls_.put(call);
}

}  // namespace rpcrdma::protocol
