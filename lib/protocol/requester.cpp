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
  if (call.has_run) {
    return {Errc::err_chunk, "the peer ran the call, and its procedure sent no reply"};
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

Requester::Requester(Resources& resources, CallQueue& queue)
    : resources_(resources),
      queue_(queue),
      buckets_(std::bit_ceil(resources.role == Role::client ? resources.options.credits
                                                            : resources.options.callback_credits)),
      in_flight_({buckets_.data(), buckets_.size()}) {}

bool Requester::transmit() {
  is_blocked_ = true;
  while (!waiting_.empty() && resources_.sends.has_room(max_work_per_call)) {
    Call& call = waiting_.front();
    // A retransmission waits for the reply to its first try, or for a new connection.
    const auto twin = in_flight_.find(call.rpc.xid);
    const bool has_twin = twin != in_flight_.end();
    if (!resources_.credits.allows_call() ||
        (has_twin && twin->finished && resources_.role == Role::client)) {
      wait_for_credit();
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
      Counters& counters = resources_.counters;
      ++(call.transmissions++ == 0 ? counters.calls_sent : counters.retransmits);
    } else {
      note_refusal(call);
      queue_.fail_unsent(call);
    }
  }
  return false;
}

void Requester::wait_for_credit() {
  resources_.counters.credit_waits += std::exchange(short_of_credit_, true) ? 0 : 1;
  break_deadlock();
}

/// A call waits for what abandoned calls hold. A server keeps the connection all the same, since
/// its client's own calls may be doing well.
[[gnu::noinline]] void Requester::break_deadlock() {
  if (abandoned_ != 0 && !has_callers() && resources_.role == Role::client) {
    resources_.fail(
        {Errc::connection_lost,
         "calls that were given up hold the credits, the memory or the XID that the next "
         "one needs"});
  }
}

Errc Requester::prepare(Call& call) {
  // Both kinds of buffer come back as other calls end, so a shortage passes if there are any.
  const std::size_t owed = resources_.credits.receives_owed();
  const bool is_alone = resources_.credits.in_flight() == 0;
  const Errc why = resources_.receives.fill(is_alone ? owed + 1 : owed, owed + 1);
  const bool has_receive = resources_.receives.posted() > owed;
  if (!has_receive && is_alone && why == Errc::locked_memory) {
    call.failure = resources_.registrar.failure(why, resources_.receives.pool().slab_size());
    return why;
  }
  if (!has_receive || resources_.sends.reserve() != Errc{}) {
    return try_later;
  }
  try {
    return prepare_chunks(resources_, call);
  } catch (const std::bad_alloc&) {
    unplan(call);
    call.failure = current_error();
    return call.failure.code;
  }
}

std::uint32_t Requester::credit_field(const Call& call) const {
  const bool is_marked = call.no_reply && resources_.negotiated.no_reply;
  return resources_.credits.wish() | (is_marked ? wire::no_reply_flag : 0);
}

[[gnu::noinline]] void Requester::send_with_chunks(Call& call) {
  call.ticket = resources_.exposer.open(call.exposures);
  header_.xid = call.rpc.xid;
  header_.credit = credit_field(call);
  build_chunk_lists(resources_, call, header_, payload_);
  resources_.send(header_, payload_, std::nullopt, false);
}

void Requester::send(Call& call) {
  if (call.has_chunks()) {
    send_with_chunks(call);
  } else {
    resources_.send_bare(call.rpc.xid, credit_field(call), call.message);
  }

  call.stage = Stage::sent;
  call.by_stage.unlink();
  sent_.push_back(call);
  in_flight_.insert(call);
  resources_.credits.on_call_sent();
  RPCRDMA_TRACE(call_sent, &resources_, raw(call.rpc.xid), call.rpc.program, call.rpc.procedure,
                call.message.size());
}

void Requester::probe() {
  if (sent_.empty() || !resources_.credits.allows_probe() || !resources_.sends.has_room(1)) {
    return;
  }
  const wire::RpcCall& oldest = sent_.front().rpc;
  // Far from the XIDs that the caller is counting through.
  Xid xid{~raw(oldest.xid)};
  while (awaits(xid)) {
    xid = Xid{raw(xid) - 1};
  }
  const wire::NullCall message = wire::null_call(xid, oldest.program, oldest.version);
  Call& call = queue_.draft();
  call.message.append(message);
  call.max_reply = wire::max_reply_header_size;
  call.finished = call.released = true;
  lend(call);
  try {
    if (queue_.inspect(call) || prepare(call) != Errc{}) {
      queue_.settle(call);
      return;
    }
    send(call);
  } catch (const std::exception&) {
    queue_.settle(call);
    throw;
  }
  probe_ = &call;
  ++resources_.counters.probes;
}

bool Requester::has_patient_calls() const {
  return std::ranges::any_of(
      sent_, [](const Call& call) { return !call.finished && call.deadline != never; });
}

std::uint64_t Requester::oldest_resend() const {
  for (const Call& call : sent_) {
    if (call.transmissions > 1 && !call.finished) {
      return call.sequence;
    }
  }
  return 0;
}

[[gnu::noinline]] bool Requester::on_invalidation(Xid xid, Handle handle) {
  const auto call = in_flight_.find(xid);
  return call != in_flight_.end() && resources_.exposer.invalidated(call->exposures, handle);
}

void Requester::on_reply(Arrival arrival) {
  const wire::Header& header = arrival.header;
  if (header.procedure == wire::Procedure::error && header.error == wire::ErrorCode::no_reply &&
      !resources_.negotiated.no_reply) {
    ++resources_.counters.dropped_malformed;
    return;
  }
  const auto found = in_flight_.find(header.xid);
  if (found == in_flight_.end()) {
    ++resources_.counters.dropped_unknown_xid;
    return;
  }
  Call& call = *found;
  resources_.credits.on_grant(header.credit);
  const bool was_probe = &call == probe_;
  return_credit(call);

  if (call.finished) {
    resources_.counters.dropped_late += was_probe ? 0 : 1;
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
    if (resources_.exposer.revoke(call.exposures)) {
      call.ticket = resources_.sends.last();
      return;
    }
  }
  process_reply(call);
}

/// Whether RDMA_ERROR says of a call without a reply that it has run.
[[gnu::noinline]] bool Requester::has_run(const Call& call, wire::ErrorCode code) const {
  if (resources_.negotiated.no_reply) {
    return code == wire::ErrorCode::no_reply;
  }
  // Any other peer has only ERR_CHUNK to return the credit with.
  return code == wire::ErrorCode::chunk && !is_unread(call);
}

void Requester::take_reply(Call& call, Arrival& arrival) {
  const wire::Header& header = arrival.header;
  const bool is_error = header.procedure == wire::Procedure::error;
  call.has_run = is_error && header.error == wire::ErrorCode::no_reply;
  if (is_error && !(call.no_reply && has_run(call, header.error))) {
    ++resources_.counters.errors_received;
    call.failure = error_from(header, call);
  } else if (call.no_reply) {
    ++resources_.counters.replies_received;
  } else if (call.max_reply != 0 && arrival.payload.size() > call.max_reply) {
    ++resources_.counters.dropped_oversize;
    call.failure = {Errc::too_big,
                    fmt::format("a reply of {} bytes is over the {} that its call allowed",
                                arrival.payload.size(), call.max_reply)};
  } else {
    ++resources_.counters.replies_received;
    resources_.counters.inline_bytes += arrival.payload.size();
    call.inline_reply = arrival.payload;
    if (header.has_chunks()) {
      accept_chunk_lists(resources_, call, header);
    }
    call.received = std::move(arrival.buffer);
  }
}

void Requester::on_send_progress() {
  while (!revoking_.empty() && resources_.sends.done(revoking_.front().ticket)) {
    process_reply(revoking_.front());
  }
}

/// The call is no longer in flight, and its credit is free.
void Requester::return_credit(Call& call) {
  call.by_xid.unlink();
  call.by_stage.unlink();
  resources_.credits.on_call_ended();
  if (&call == probe_) {
    probe_ = nullptr;
  } else if (call.finished) {
    --abandoned_;
  }
}

void Requester::process_reply(Call& call) {
  if (!call.exposures.empty()) {
    resources_.exposer.release(call.exposures);
  }
  if (!call.finished && call.failure.code == Errc::err_chunk && !call.has_run &&
      !resources_.failure && retry_longer(resources_.options, call)) {
    unplan(call);
    if (call.by_xid_on_any_path.is_linked()) {
      call.by_xid_on_any_path.unlink();  // it has a new XID
    }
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
        rebuild_reply(resources_, call);
      }
    } catch (const std::bad_alloc&) {
      call.failure = current_error();
    }
    if (call.failure) [[unlikely]] {
      note_refusal(call);
    }
    queue_.complete(call);
  }
  queue_.settle(call);
}

[[gnu::cold, gnu::noinline]] void Requester::note_refusal(const Call& call) {
  if (call.failure.code == Errc::too_big || call.failure.code == Errc::locked_memory) {
    resources_.note_refusal(call.callers_xid, call.failure.text);
  }
}

void Requester::give_up_revoking() {
  // RFC 8166, section 4.5.4.
  resources_.fail({Errc::timed_out, "the device did not end the peer's access in time"});
}

void Requester::abandon(Call& call) {
  ++abandoned_;
  if (!resources_.exposer.withdraw(call.exposures, call.ticket)) {
    resources_.fail(
        {Errc::connection_lost,
         "the connection was closed to take back the memory of a call that was given up"});
    resources_.exposer.release(call.exposures);
  }
}

bool Requester::may_resend(const Call& call) const {
  // A security context does not outlive its connection on every server.
  if (resources_.role == Role::server || call.rpc.protection != wire::Protection::none ||
      call.no_reply || call.transmissions >= max_transmissions) {
    return false;
  }
  const Policy policy = resources_.options.retransmit;
  return policy == Policy::on || (policy == Policy::automatic && call.shape.may_resend);
}

void Requester::on_disconnect(const Error& why) {
  while (!revoking_.empty()) {
    revoking_.front().exposures.clear();  // its windows may be bound still, and cannot be reused
    process_reply(revoking_.front());
  }
  for (Call& call : waiting_) {
    unplan(call);
  }
  // Backwards, so that calls are resent in the order in which they were sent.
  Calls lost;
  while (!sent_.empty()) {
    Call& call = sent_.back();
    return_credit(call);
    retire_source(resources_, call);
    unplan(call);
    if (!call.finished && why.code != Errc::cancelled && may_resend(call)) {
      call.stage = Stage::waiting;
      waiting_.push_front(call);
    } else {
      lost.push_front(call);
    }
  }
  const Error loss =
      why.code == Errc::cancelled ? why : Error(Errc::connection_lost, why.text.c_str());
  queue_.fail(lost, loss);
  if (resources_.role == Role::server) {
    fail_waiting(loss);  // only a client connects again
  }
}

/// The next connection may have other thresholds, and will have other handles.
void Requester::unplan(Call& call) {
  if (call.has_chunks()) {
    resources_.exposer.release(call.exposures);
  }
  call.drop_plan();
}

void Requester::free_resources(Call& call) {
  --load_;
  call.requester = nullptr;
  if (call.by_xid_on_any_path.is_linked()) {
    call.by_xid_on_any_path.unlink();
  }
  if (call.has_chunks()) {
    resources_.exposer.release(call.exposures);
    call.source.clear();
    if (call.reply.size() == 0 || call.placed == 0) {
      call.sink.clear();
    }
    // What is left is the caller's to keep, for as long as it likes.
    call.claim.shrink(call.counts_reply && call.sink.bounce ? call.plan->offer_size : 0);
    resources_.registrar.on_unlocked();
  }
}

}  // namespace rpcrdma::protocol
