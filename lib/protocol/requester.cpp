#include "protocol/requester.hpp"

#include <fmt/format.h>

#include "base/trace.hpp"
#include "protocol/call_chunks.hpp"

namespace rpcrdma::protocol {
namespace {

using Stage = Call::Stage;

/// A call that itself breaks the connection must not do so for ever.
constexpr std::uint16_t max_transmissions = 4;

/// A call waits, but not for memory.
constexpr Errc blocked{EBUSY};

/// A call whose Read chunk the peer has not read cannot have run.
bool is_unread(const Call& call) {
  return std::ranges::any_of(call.exposures, [](const memory::Exposure& each) {
    return each.access == memory::Access::read && each.bytes_moved() < each.run.bytes.size();
  });
}

/// ERR_CHUNK carries no reason, so the text adds only what this end knows.
[[gnu::noinline]] Error error_from(const Resources& resources, const wire::Header& header,
                                   const Call& call) {
  if (header.error == wire::ErrorCode::vers) {
    return {Errc::err_vers, fmt::format("{}; it speaks versions {} to {}", explain(Errc::err_vers),
                                        header.lowest_version, header.highest_version)};
  }
  if (call.has_run) {
    return {Errc::err_chunk, "the peer ran the call, and its procedure sent no reply"};
  }
  if (call.kept == Call::Kept::has_room) {
    return {Errc::err_chunk,
            "the call has run, but the server no longer had its long reply; it keeps one only for "
            "`stall_timeout`"};
  }
  if (is_unread(call)) {
    return {Errc::err_chunk,
            "the peer answered ERR_CHUNK without reading the call, so that has not run; see the "
            "peer's log"};
  }
  Error error(Errc::err_chunk);
  if (call.plan.offer == Offer::reply_chunk && call.max_reply == 0 && call.shape.is_open &&
      !takes_any_size(resources, call)) {
    error.text += fmt::format(". The call had room for a reply of {} bytes (`reply_size`)",
                              call.plan.offer_size);
  }
  return error;
}

}  // namespace

Requester::Requester(Resources& resources, CallQueue& queue)
    : resources_(resources),
      queue_(queue),
      in_flight_(resources.role == Role::client ? resources.options.credits
                                                : resources.options.callback_credits) {}

void Requester::lend(Call& call) {
  is_blocked_ &= !waiting_.empty();
  call.requester = this;
  waiting_.push_back(call);
  ++load_;
  resources_.needs_review = true;
}

void Requester::send_or_lend(Call& call) {
  Call*& link = in_flight_.link_to(call.rpc.xid);
  // A callback's reply may be promised a Receive that is a spare, which only a review replaces.
  if (resources_.needs_review || resources_.role == Role::server || link != nullptr ||
      !resources_.credits.allows_call() || !resources_.sends.has_room(max_work_per_call) ||
      !goes_inline(resources_, call) || (!has_buffers() && !find_buffers()) ||
      resources_.endpoint->error()) [[unlikely]] {
    lend(call);
    return;
  }
  const bool was_idle = !has_callers();
  send(call, link);
  if (was_idle) {
    first_after_idle_ = call.last_send;
  }
  call.requester = this;
  ++load_;
  call.transmissions = 1;
  ++resources_.counters.calls_sent;
}

bool Requester::transmit() {
  Errc why = offer_room() ? try_later : Errc{};
  while (why == Errc{} && !waiting_.empty()) {
    why = transmit(waiting_.front());
  }
  is_blocked_ = true;
  return why == try_later;
}

Errc Requester::transmit(Call& call) {
  if (!resources_.sends.has_room(max_work_per_call)) {
    return blocked;
  }
  Call*& link = in_flight_.link_to(call.rpc.xid);
  const Errc why =
      link == nullptr && resources_.credits.allows_call() ? prepare(call) : refuse_twin(call, link);
  if (why == Errc{}) [[likely]] {
    short_of_credit_ = false;
    send(call, link);
    call.sent_at = call.transmissions == 0 ? resources_.time : call.sent_at;
    Counters& counters = resources_.counters;
    ++(call.transmissions++ == 0 ? counters.calls_sent : counters.retransmits);
    return why;
  }
  if (why == blocked && !call.failure) {
    wait_for_credit();
    return why;
  }
  short_of_credit_ = false;
  if (why == try_later) {
    break_deadlock();
    return why;
  }
  note_refusal(call);
  queue_.fail_unsent(call);
  return {};
}

[[gnu::noinline]] Errc Requester::refuse_twin(Call& call, const Call* twin) const {
  // A retransmission waits for the reply to its first try, or for a new connection.
  if (!resources_.credits.allows_call() || (twin->finished && resources_.role == Role::client)) {
    return blocked;
  }
  call.failure = Error(Errc::duplicate_xid);
  return call.failure.code;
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

bool Requester::has_buffers() const {
  return resources_.receives.posted() > resources_.credits.receives_owed() &&
         !resources_.sends.pool().exhausted();
}

/// Both kinds of buffer come back as other calls end, so a shortage passes if there are any.
[[gnu::noinline]] bool Requester::find_buffers(Error* hopeless) {
  const std::size_t owed = resources_.credits.receives_owed();
  const bool is_alone = resources_.credits.in_flight() == 0;
  const Errc why = resources_.receives.fill(is_alone ? owed + 1 : owed, owed + 1);
  const bool has_receive = resources_.receives.posted() > owed;
  if (!has_receive && is_alone && why == Errc::locked_memory && hopeless != nullptr) {
    *hopeless = resources_.registrar.failure(why, resources_.receives.pool().slab_size());
  }
  return has_receive && resources_.reserve_send();
}

Errc Requester::prepare(Call& call) {
  if (!has_buffers() && !find_buffers(&call.failure)) {
    return call.failure ? call.failure.code : try_later;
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
  const std::uint32_t marks = call.marks | (has_callers() ? wire::overlap_mark : 0);
  return resources_.credits.wish() | (marks & resources_.negotiated.own_marks);
}

[[gnu::noinline]] void Requester::send_with_chunks(Call& call) {
  call.ticket = resources_.exposer.open(call.exposures);
  header_.xid = call.rpc.xid;
  header_.credit = credit_field(call);
  build_chunk_lists(resources_, call, header_, payload_);
  resources_.send(header_, payload_, std::nullopt, false);
}

void Requester::send(Call& call, Call*& link) {
  if (call.has_chunks) {
    send_with_chunks(call);
  } else {
    resources_.send_bare(call.rpc.xid, credit_field(call), call.message);
  }

  call.stage = Stage::sent;
  call.last_send = resources_.sends.last();
  call.by_stage.unlink();
  sent_.push_back(call);
  CallsInFlight::insert(link, call);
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
    queue_.inspect(call);
    if (prepare(call) != Errc{}) {
      queue_.settle(call);
      return;
    }
    // A program may have given procedure 0 a meaning, so our own server gets no call at all.
    if (has(resources_.negotiated.features, wire::Features::probe)) {
      call.marks = wire::probe_mark;
      plan_empty_offer(call);
    }
    send(call, in_flight_.link_to(xid));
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
  Call* call = in_flight_.link_to(xid);
  return call != nullptr && resources_.exposer.invalidated(call->exposures, handle);
}

void Requester::on_reply(Arrival arrival) {
  const wire::Header* header = arrival.header;
  const bool is_error = header != nullptr && header->procedure == wire::Procedure::error;
  if (is_error && header->error == wire::ErrorCode::no_reply && !resources_.negotiated.no_reply) {
    ++resources_.counters.dropped_malformed;
    return;
  }
  Call*& link = in_flight_.link_to(arrival.xid);
  if (link == nullptr || link->kept == Call::Kept::needs_room) [[unlikely]] {
    ++resources_.counters.dropped_unknown_xid;
    resources_.needs_review = true;
    return;
  }
  Call& call = *link;
  if (is_error && header->error == wire::ErrorCode::kept) {
    on_kept(call, *header);
    return;
  }
  resources_.credits.on_grant(arrival.credit);
  if (call.finished) [[unlikely]] {
    resources_.counters.dropped_late += &call == probe_ ? 0 : 1;
    resources_.needs_review = true;
  }
  return_credit(link);
  if (!call.finished) {
    try {
      is_error ? take_error(call, *header) : take_reply(call, arrival);
    } catch (const std::bad_alloc&) {
      call.failure = current_error();
    }
  }
  if (!call.has_chunks || !revoke(call)) {
    process_reply(call);
  }
}

/// True if the end of the peer's access has to be waited for.
[[gnu::noinline]] bool Requester::revoke(Call& call) {
  resources_.needs_review = true;
  call.stage = Stage::revoking;
  revoking_.push_back(call);
  if (resources_.exposer.revoke(call.exposures)) {
    call.ticket = resources_.sends.last();
    return true;
  }
  resources_.exposer.release(call.exposures);
  return false;
}

/// Whether RDMA_ERROR says of a call without a reply that it has run.
[[gnu::noinline]] bool Requester::has_run(const Call& call, wire::ErrorCode code) const {
  if (resources_.negotiated.no_reply) {
    return code == wire::ErrorCode::no_reply;
  }
  // Any other peer has only ERR_CHUNK to return the credit with.
  return code == wire::ErrorCode::chunk && !is_unread(call);
}

[[gnu::noinline]] void Requester::take_error(Call& call, const wire::Header& header) {
  call.has_run = header.error == wire::ErrorCode::no_reply;
  if (call.no_reply && has_run(call, header.error)) {
    ++resources_.counters.replies_received;
  } else {
    ++resources_.counters.errors_received;
    call.failure = error_from(resources_, header, call);
  }
}

void Requester::take_reply(Call& call, Arrival& arrival) {
  if (arrival.payload.size() > call.reply_limit && !call.no_reply) [[unlikely]] {
    ++resources_.counters.dropped_oversize;
    call.failure = over_limit(call, arrival.payload.size());
    return;
  }
  ++resources_.counters.replies_received;
  if (call.no_reply) [[unlikely]] {
    return;
  }
  resources_.counters.inline_bytes += arrival.payload.size();
  call.inline_reply = arrival.payload;
  if (arrival.header != nullptr && arrival.header->has_chunks()) {
    accept_chunk_lists(resources_, call, *arrival.header);
  }
  call.received = std::move(arrival.buffer);
}

void Requester::on_send_progress() {
  while (!revoking_.empty() && resources_.sends.done(revoking_.front().ticket)) {
    resources_.exposer.release(revoking_.front().exposures);
    on_revoked(revoking_.front());
  }
}

[[gnu::noinline]] void Requester::on_revoked(Call& call) {
  if (call.kept == Call::Kept::needs_room) {
    queue_for_room(call);
  } else {
    process_reply(call);
  }
}

/// The call is no longer in flight, and its credit is free.
void Requester::return_credit(Call*& link) {
  Call& call = *link;
  CallsInFlight::erase(link);
  call.by_stage.unlink();
  resources_.credits.on_call_ended();
  if (!call.finished) [[likely]] {
    return;
  }
  if (&call == probe_) {
    probe_ = nullptr;
  } else {
    --abandoned_;
  }
}

void Requester::process_reply(Call& call) {
  if (!call.finished) {
    if (!call.failure && !call.no_reply) {
      try {
        rebuild_reply(resources_, call);
      } catch (const std::bad_alloc&) {
        call.failure = current_error();
      }
    }
    if (call.failure) [[unlikely]] {
      if (retry(call)) {
        return;
      }
      note_refusal(call);
    }
    queue_.complete(call);
  }
  queue_.settle(call);
}

/// True if the call waits again, with more room for its reply.
[[gnu::noinline]] bool Requester::retry(Call& call) {
  if (call.failure.code != Errc::err_chunk || call.has_run || resources_.failure ||
      takes_any_size(resources_, call) || !retry_longer(resources_.options, call)) {
    return false;
  }
  unplan(call);
  if (call.by_xid_on_any_path.is_linked()) {
    call.by_xid_on_any_path.unlink();  // it has a new XID
  }
  call.failure.code = {};
  call.transmissions = 0;
  call.stage = Stage::waiting;
  call.by_stage.unlink();
  waiting_.push_front(call);
  return true;
}

[[gnu::cold, gnu::noinline]] void Requester::note_refusal(const Call& call) {
  if (call.failure.code == Errc::too_big || call.failure.code == Errc::locked_memory) {
    resources_.note_refusal(call.retries != 0 ? call.callers_xid : call.rpc.xid, call.failure.text);
  }
}

void Requester::give_up_revoking() {
  // RFC 8166, section 4.5.4.
  resources_.fail({Errc::timed_out, "the device did not end the peer's access in time"});
}

void Requester::take_back_unposted() {
  auto first = raw(resources_.sends.last()) + 1;
  while (!sent_.empty() && raw(sent_.back().last_send) == first - 1 &&
         !resources_.sends.is_posted(sent_.back().last_send) && !sent_.back().has_chunks &&
         !sent_.back().finished) {
    Call& call = sent_.back();
    first = raw(call.last_send);
    return_credit(in_flight_.link_to(call.rpc.xid));
    uncount(call);
    call.stage = Stage::waiting;
    waiting_.push_front(call);
    resources_.needs_review = true;
  }
  if (first <= raw(resources_.sends.last())) {
    resources_.sends.retract(memory::SendQueue::Ticket{first});
    first_after_idle_ = std::min(first_after_idle_, resources_.sends.last());
  }
}

/// The call's Send was queued, but has never left.
void Requester::uncount(Call& call) {
  Counters& counters = resources_.counters;
  --(--call.transmissions == 0 ? counters.calls_sent : counters.retransmits);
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
  first_after_idle_ = {};
  while (!revoking_.empty()) {
    revoking_.front().exposures.clear();  // its windows may be bound still, and cannot be reused
    on_revoked(revoking_.front());
  }
  for (Call& call : waiting_) {
    unplan(call);
  }
  // Backwards, so that calls are resent in the order in which they were sent.
  Calls lost;
  while (!sent_.empty()) {
    Call& call = sent_.back();
    return_credit(in_flight_.link_to(call.rpc.xid));
    call.by_room.unlink();
    call.kept = Call::Kept::no;
    retire_source(resources_, call);
    unplan(call);
    const bool has_left = resources_.sends.is_posted(call.last_send);
    if (!has_left && !call.finished) {
      uncount(call);
    }
    if (!call.finished && (!has_left || (why.code != Errc::cancelled && may_resend(call)))) {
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
  if (call.has_chunks) {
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
  if (call.has_chunks) {
    free_chunks(call);
  }
}

[[gnu::noinline]] void Requester::free_chunks(Call& call) {
  resources_.exposer.release(call.exposures);
  call.source.clear();
  if (call.reply.size() == 0 || call.placed == 0) {
    call.sink.clear();
  }
  // What is left is the caller's to keep, for as long as it likes.
  call.claim.shrink(call.counts_reply && call.sink.bounce ? call.plan.offer_size : 0);
  resources_.registrar.on_unlocked();
}

}  // namespace rpcrdma::protocol
