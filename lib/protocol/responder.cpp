#include "protocol/responder.hpp"

#include <fmt/format.h>

#include "base/trace.hpp"
#include "protocol/read_chunks.hpp"
#include "protocol/write_chunks.hpp"

namespace rpcrdma::protocol {
namespace {

[[gnu::cold, gnu::noinline]] std::string over_max_message(std::string_view what, std::size_t size,
                                                          const Options& options) {
  return fmt::format("{} of {} bytes is over `max_message`, which is {}", what, size,
                     options.max_message);
}

std::size_t count_chunks(const Request& request) {
  const wire::Header& header = request.header;
  return (header.procedure == wire::Procedure::nomsg ? 1 : 0) + request.read_chunks.size() +
         header.write_list.size() + (header.has_reply_chunk ? 1 : 0);
}

/// How much of a reply the call's chunks can take.
std::size_t room_offered(const wire::Header& header) {
  std::size_t room = wire::size_of(header.reply_chunk);
  for (const wire::Chunk& chunk : header.write_list) {
    room += wire::size_of(chunk);
  }
  return room;
}

std::size_t size_pulled(const Request& request) {
  return request.assembly || !request.header.read_list.empty() ? request.whole_size : 0;
}

bool lies_in(const memory::Block& block, const Gather& message) {
  return block && std::ranges::all_of(message.pieces(), [&block](Bytes piece) {
           return contains(block->bytes(), piece);
         });
}

[[gnu::noinline]] void forget_chunks(Request& request) {
  request.leases.clear();
  request.payloads.clear();
  request.contents.clear();
  request.stream.clear();
  request.assembly.reset();
  request.claim.shrink(0);
  request.read_chunks.clear();
  request.header.clear_chunks();
  request.invalidate.reset();
  request.ticket = {};
}

[[gnu::cold, gnu::noinline]] Error too_many_calls(const Credits& credits) {
  return {Errc::protocol_violation,
          fmt::format("the peer has more calls in flight than its {} credits", credits.granted())};
}

/// Most replies without a bound are short, so a call that is alone on its connection claims memory
/// only for one that turns out long. A server can then exceed its limit by one such reply for each
/// connection, and only if all come at once.
bool may_claim_late(const Resources& resources) {
  return resources.credits.unanswered() == 1 && resources.request_quota.has_plenty();
}

}  // namespace

Request* Responder::take_request() {
  if (ready_.empty() || (resources_.needs_review && !is_serving())) {
    return nullptr;
  }
  Request& request = ready_.front();
  ready_.pop_front();
  request.handed_out = true;
  request.is_ours = false;
  ++handed_out_;
  return &request;
}

bool Responder::take_credit() {
  if (resources_.credits.on_call_received() &&
      !resources_.credits.lacks_spare_receives(resources_.receives.posted())) [[likely]] {
    return true;
  }
  resources_.needs_review = true;  // the call has taken a Receive that must be replaced
  if (resources_.credits.is_overrun()) {
    resources_.fail(too_many_calls(resources_.credits));
  }
  return !resources_.failure;
}

void Responder::take_header(Request& request, Xid xid, std::uint32_t credit) const {
  request.header.xid = xid;
  request.marks = credit & resources_.negotiated.peer_marks;
  request.header.credit = credit ^ request.marks;
  request.header.procedure = wire::Procedure::msg;
}

Request* Responder::admit(Xid xid, std::uint32_t credit) {
  if (!take_credit()) {
    return nullptr;
  }
  Request& request = requests_.get();
  request.is_ours = true;
  request.generation = generation_;
  take_header(request, xid, credit);
  return &request;
}

[[gnu::noinline]] void Responder::refuse(const wire::Header& header, wire::ErrorCode code) {
  if (Request* request = admit(header.xid, header.credit)) {
    request->had_chunks = true;
    request->header.version = header.version;
    answer_with_error(*request, code);
  }
}

/// For RDMA_NOMSG without a Read list. False unless an extension has given that a meaning.
[[gnu::noinline]] bool Responder::take_other_than_call(const wire::Header& header) {
  const std::uint32_t known = resources_.negotiated.peer_marks;
  if ((header.credit & known & wire::probe_mark) != 0) {
    ++resources_.counters.calls_received;
    refuse(header, wire::ErrorCode::no_reply);
  } else if ((known & wire::any_size_mark) != 0) {
    take_room(header);
  } else {
    return false;
  }
  return true;
}

void Responder::on_call(Arrival arrival) {
  const wire::Header* header = arrival.header;
  if (header != nullptr && header->procedure == wire::Procedure::nomsg &&
      header->read_list.empty() && take_other_than_call(*header)) {
    return;
  }
  Request* request = admit(arrival.xid, arrival.credit);
  if (request == nullptr) {
    return;
  }
  request->message = arrival.payload;
  request->received = std::move(arrival.buffer);
  ++receives_held_;
  resources_.counters.inline_bytes += arrival.payload.size();

  if (header != nullptr && header->has_chunks()) {
    take_chunk_lists(*request, *header);
  } else if ((resources_.needs_review && !is_next()) ||
             (request->takes_any_size() && !may_claim_late(resources_))) {
    queue_or_examine(*request);
  } else {
    examine(*request);
  }
}

[[gnu::noinline]] void Responder::queue_or_examine(Request& request) {
  if (request.header.read_list.empty() && is_next() && claim_memory(request)) {
    examine(request);
  } else {
    resources_.needs_review = true;
    arrived_.push_back(request);
  }
}

[[gnu::noinline]] void Responder::take_chunk_lists(Request& request, const wire::Header& header) {
  request.had_chunks = true;
  request.header = header;
  request.header.credit ^= request.marks;
  if (resources_.negotiated.remote_invalidation) {
    request.invalidate = handle_to_invalidate(header);
  }
  const auto size = measure_call(request);
  const std::size_t read_list = header.read_list.size() * wire::read_segment_size;
  const bool echo_fits = encoded_size(header) - read_list <= resources_.negotiated.send_threshold;
  const bool can_pull = read_list == 0 || resources_.endpoint->properties().max_reads != 0;
  const Options& options = resources_.options;
  std::string why;
  if (!size || *size < word_size) {
    why = "its Read chunks do not make a call";
  } else if (*size > options.max_message) {
    why = over_max_message("a call", *size, options);
    ++resources_.counters.dropped_over_limit;
  } else if (count_chunks(request) > options.max_chunks) {
    why = fmt::format("it has more chunks than `max_chunks`, which is {}", options.max_chunks);
    ++resources_.counters.dropped_over_limit;
  } else if (!echo_fits) {
    why = "its chunk lists would not fit a reply within `inline`";
  } else if (!can_pull) {
    why = "it has Read chunks, but the peer allows no Reads";
  }
  if (!why.empty()) {
    refuse_for(request, why);
    return;
  }
  request.whole_size = *size;
  queue_or_examine(request);
}

std::size_t Responder::room_promised(const Request& request) const {
  const Options& options = resources_.options;
  return std::min(
      std::max(room_offered(request.header), request.takes_any_size() ? options.reply_size : 0),
      options.max_message);
}

bool Responder::claim_memory(Request& request) {
  const std::size_t room = room_promised(request);
  const bool is_guess = request.header.write_list.empty() && room <= resources_.options.reply_size;
  const std::size_t reply = is_guess && may_claim_late(resources_) ? 0 : room;
  short_of_memory_ = !resources_.request_quota.claim(size_pulled(request) + reply, request.claim,
                                                     resources_.bulk.idle_bytes());
  return !short_of_memory_;
}

Errc Responder::pull(Request& request) {
  if (!claim_memory(request)) {
    return try_later;
  }
  const Errc why = request.header.read_list.empty()
                       ? Errc{}
                       : pull_call(resources_, request, request.whole_size);
  if (why == try_later) {
    return why;
  }
  request.hook.unlink();
  if (why == Errc{}) {
    if (request.assembly) {
      give_back_receive(request);
    }
    pulling_.push_back(request);
  } else {
    refuse_for(request, resources_.registrar.failure(why, request.whole_size).text);
  }
  return why;
}

/// The whole call is here: it goes to the handler, or is answered as RFC 8166, section 4.5, says.
void Responder::examine(Request& request) {
  request.arguments_offset = wire::find_arguments(request.message, request.rpc);
  if (request.message.size() > resources_.options.max_message) [[unlikely]] {
    refuse_for(request, over_max_message("a call", request.message.size(), resources_.options));
    return;
  }
  const bool is_sound = request.arguments_offset != 0;
  if (request.rpc.xid != request.header.xid || (!is_sound && request.message.size() < word_size)) {
    answer_with_error(request, wire::ErrorCode::chunk);
    return;
  }
  if (is_sound && (!request.had_chunks || chunks_are_eligible(resources_, request))) {
    ++resources_.counters.calls_received;
    ready_.push_back(request);
    RPCRDMA_TRACE(call_received, &resources_, raw(request.rpc.xid), request.rpc.program,
                  request.rpc.procedure, request.message.size());
  } else {
    reject(request);
  }
}

[[gnu::cold, gnu::noinline]] void Responder::reject(Request& request) {
  resources_.needs_review = true;
  if (request.wants_no_reply()) {
    answer_with_error(request, wire::ErrorCode::chunk);
    return;
  }
  const bool other_version =
      request.message.size() >= 3 * word_size && request.rpc.rpc_version != wire::rpc_version;
  const wire::ShortReply answer = other_version ? wire::rpc_mismatch_reply(request.rpc.xid)
                                                : wire::garbage_args_reply(request.rpc.xid);
  reply(request, Gather(answer), nullptr, Lent::no);
}

[[gnu::noinline]] void Responder::answer_with_error(Request& request, wire::ErrorCode code) {
  resources_.needs_review = true;
  request.is_ours = true;
  request.header.procedure = wire::Procedure::error;
  request.header.error = code;
  request.header.lowest_version = request.header.highest_version = wire::version_one;
  forget_chunks(request);
  give_back_receive(request);
  request.staged.reset();
  replying_.push_back(request);
}

[[gnu::cold, gnu::noinline]] void Responder::refuse_for(Request& request, std::string_view why) {
  resources_.note_refusal(request.header.xid, why);
  answer_with_error(request, wire::ErrorCode::chunk);
}

[[gnu::noinline]] void Responder::drop(Request& request) {
  ++resources_.counters.dropped_unanswered;
  if (request.generation == generation_ && !binding::caller_resends(request.rpc)) {
    answer_with_error(request, wire::ErrorCode::chunk);
    return;
  }
  if (request.generation == generation_) {
    // RFC 8166, section 4.5.4.
    resources_.fail(
        {Errc::connection_lost, "closed so that the peer resends a call that was dropped"});
  }
  release(request);
}

[[gnu::noinline]] void Responder::end_without_reply(Request& request) {
  const bool is_expected = request.wants_no_reply() || (resources_.negotiated.no_reply &&
                                                        !binding::caller_resends(request.rpc));
  if (!is_expected || request.generation != generation_) {
    drop(request);
    return;
  }
  resources_.counters.dropped_unanswered += request.wants_no_reply() ? 0 : 1;
  answer_with_error(request, wire::ErrorCode::no_reply);
}

Errc Responder::reply(Request& request, const Gather& message, memory::Block staged, Lent lent) {
  if (staged) [[unlikely]] {
    resources_.needs_review = true;  // its pool will have to be trimmed
    request.staged = std::move(staged);
  }
  if (request.generation != generation_ || resources_.failure) {
    release(request);
    return Errc::not_connected;
  }
  if (!wire::is_reply(message, request.header.xid) || message.size() % word_size != 0) {
    drop(request);
    return Errc::invalid_argument;
  }
  if (request.wants_no_reply()) [[unlikely]] {
    request.borrowed = lent == Lent::yes;
    end_without_reply(request);
    return {};
  }

  const bool is_bare =
      !request.had_chunks && replying_.empty() && resources_.sends.has_room(2) &&
      wire::min_header_size + message.size() <= resources_.negotiated.send_threshold &&
      message.size() <= resources_.options.max_message;
  if (const std::uint32_t grant = is_bare ? back_grant(request) : 0; grant != 0) {
    request.borrowed = lent == Lent::yes;
    resources_.send_bare(request.header.xid, grant, message);
    on_sent(request, grant);
    ++resources_.counters.replies_sent;
    finish(request, Errc{});
    return {};
  }
  return reduce_and_reply(request, message, lent);
}

[[gnu::noinline]] Errc Responder::reduce_and_reply(Request& request, const Gather& message,
                                                   Lent lent) {
  resources_.needs_review = request.had_chunks = true;
  // What can go inline at once is copied only into its send buffer.
  const std::size_t threshold = resources_.negotiated.send_threshold;
  const bool small = encoded_size(request.header) + message.size() <= threshold;
  const bool only_inline = small && request.header.write_list.empty();
  const bool is_next = only_inline && replying_.empty() && resources_.sends.has_room(1);
  const std::uint32_t grant = is_next ? back_grant(request) : 0;
  const bool usable =
      grant != 0 || lies_in(request.staged, message) || (lent == Lent::yes && !small);
  if (message.size() > resources_.options.max_message) {
    refuse_for(request, over_max_message("its reply", message.size(), resources_.options));
    return Errc::too_big;
  }
  if (request.takes_any_size() && message.size() > room_promised(request) + threshold &&
      resources_.request_quota.is_far_beyond(message.size())) {
    resources_.note_refusal(
        request.header.xid,
        fmt::format("its reply of {} bytes is too much for `process_memory` beside those that wait",
                    message.size()));
    drop(request);
    return Errc::too_big;
  }
  const std::size_t memory = size_pulled(request) + message.size();
  const Gather whole = usable ? message : copy_to_pool(request, message);
  const bool fits = plan_reply(resources_, request, whole);
  if (!fits && !request.takes_any_size()) {
    refuse_for(request, fmt::format("its reply of {} bytes does not fit the room that the caller "
                                    "offered; raise `reply_size` or `inline` there",
                                    message.size()));
    return Errc::too_big;
  }
  if (!fits) {
    keep_until_offered(request, whole);
  } else if (grant == 0 && (!usable || lent == Lent::no)) {
    give_back_receive(request);
  }
  request.is_ours = true;
  request.borrowed = lent == Lent::yes;
  request.claim.shrink(memory);
  if (memory > request.claim.size() + threshold) {
    resources_.request_quota.overdraw(memory, request.claim);
  }
  if (grant != 0) {
    send(request, grant);
  } else {
    replying_.push_back(request);
  }
  return {};
}

Gather Responder::copy_to_pool(Request& request, const Gather& message) {
  memory::Block block = resources_.bulk.get(message.size());
  message.copy_to(block->bytes());
  request.staged = std::move(block);
  return Gather(request.staged->bytes().first(message.size()));
}

std::uint32_t Responder::back_grant(const Request& request) {
  const Credits& credits = resources_.credits;
  const std::size_t holding = receives_held_ - (request.received ? 1 : 0);
  // As a rule the peer wishes for what it has, and the Receives for that are posted.
  if (std::min(request.header.credit, credits.max_grant()) == credits.granted() &&
      credits.stands_behind_last_grant(resources_.receives.posted(), holding) &&
      !short_of_memory_ && !resources_.sends.pool().exhausted()) [[likely]] {
    return credits.granted();
  }
  return back_new_grant(request, holding);
}

[[gnu::noinline]] std::uint32_t Responder::back_new_grant(const Request& request,
                                                          std::size_t holding) {
  if (!resources_.reserve_send()) {
    return 0;
  }
  const Credits& credits = resources_.credits;
  // Short of memory: as many as are being served, and one for a probe.
  const std::size_t most = short_of_memory_
                               ? std::min<std::size_t>(credits.max_grant(), handed_out_ + 1)
                               : credits.max_grant();
  std::size_t wanted = std::clamp<std::size_t>(request.header.credit, 1, most);
  // Buffers that were locked only to keep an earlier grant must not give rise to a higher one.
  if (wanted > credits.granted() && !resources_.registrar.can_spare(0)) {
    wanted = credits.granted();
  }
  // Each further credit may need a spare Receive too.
  resources_.needs_review |= wanted > credits.granted();
  const std::size_t needed = credits.receives_for_reply();
  // The buffers of replies that are on their way come back, so scarce memory is left to chunks.
  resources_.receives.fill(sending_.empty() ? needed : 0,
                           std::max(needed, credits.receives_for_grant(wanted, holding)));
  return static_cast<std::uint32_t>(
      std::min(wanted, credits.grant_behind(resources_.receives.posted(), holding)));
}

[[gnu::noinline]] bool Responder::transmit() {
  for (;;) {
    bool starved = false;
    while (!starved && !arrived_.empty()) {
      starved = pull(arrived_.front()) == try_later;
    }
    const std::size_t claimed = resources_.request_quota.claimed();
    on_send_progress();
    if (send_replies()) {
      return true;
    }
    // No event follows when a reply gives its memory back at once.
    if (!starved || resources_.request_quota.claimed() == claimed) {
      return starved;
    }
  }
}

/// True if one waits for memory.
bool Responder::send_replies() {
  while (!replying_.empty() && resources_.sends.has_room(1)) {
    Request& request = replying_.front();
    const std::uint32_t grant = back_grant(request);
    if (grant == 0) {
      return true;
    }
    const Errc why = request.contents.empty() ? Errc{} : push_chunks(resources_, request);
    if (why == try_later) {
      return true;
    }
    request.hook.unlink();
    if (why == Errc{}) {
      send(request, grant);
    } else {
      request.outcome = why;
      refuse_for(request, resources_.registrar.failure(why, room_offered(request.header)).text);
    }
  }
  return false;
}

void Responder::send(Request& request, std::uint32_t grant) {
  const bool wrote = !request.contents.empty();
  request.header.credit = grant;
  resources_.send(request.header, request.stream, request.invalidate, wrote);
  on_sent(request, grant);
  Counters& counters = resources_.counters;
  counters.remote_invalidations += request.invalidate ? 1 : 0;
  const bool is_error = request.header.procedure == wire::Procedure::error;
  if (is_error && request.header.error == wire::ErrorCode::kept) {
    ++counters.kept_replies;
    resources_.credits.on_reply_kept();
    kept_.push_back(request);
    return;
  }
  ++(is_error && request.header.error != wire::ErrorCode::no_reply ? counters.errors_sent
                                                                   : counters.replies_sent);
  if (wrote) {
    request.ticket = resources_.sends.last();
    sending_.push_back(request);
  } else {
    finish(request, request.outcome);
  }
}

void Responder::on_sent([[maybe_unused]] const Request& request, std::uint32_t grant) {
  RPCRDMA_TRACE(reply_sent, &resources_, raw(request.header.xid), raw(request.header.procedure),
                grant);
  resources_.credits.on_reply_sent(grant);
}

[[gnu::noinline]] void Responder::on_send_progress() {
  while (!pulling_.empty() && resources_.sends.done(pulling_.front().ticket)) {
    pulling_.front().leases.clear();
    resources_.registrar.on_unlocked();
    examine(*take_front(pulling_));
  }
  while (!sending_.empty() && resources_.sends.done(sending_.front().ticket)) {
    finish(*take_front(sending_), Errc{});
  }
}

void Responder::read_nothing() {
  resources_.needs_review = true;
  memory::SendQueue& sends = resources_.sends;
  if ((!empty_read_ || sends.done(*empty_read_)) &&
      resources_.endpoint->properties().max_reads != 0) {
    // Some adapters refuse the key 0 even here.
    empty_read_ = sends.push({.opcode = fabric::Opcode::read, .notify = true, .handle = Handle{1}});
  }
}

bool Responder::check_on_peer(bool is_needed) {
  is_checking_ &= is_needed;
  if (!is_needed || has_transfers()) {
    return true;
  }
  if (!std::exchange(is_checking_, true)) {
    read_nothing();
  }
  return !empty_read_ || resources_.sends.done(*empty_read_);
}

std::optional<memory::SendQueue::Ticket> Responder::oldest_transfer() const {
  auto oldest = empty_read_ && !resources_.sends.done(*empty_read_) ? empty_read_ : std::nullopt;
  for (const Requests* list : {&pulling_, &sending_}) {
    if (!list->empty()) {
      oldest = std::min(oldest.value_or(list->front().ticket), list->front().ticket);
    }
  }
  return oldest || resources_.sends.has_room(1) ? oldest : resources_.sends.oldest();
}

void Responder::on_disconnect() {
  ++generation_;
  short_of_memory_ = false;
  empty_read_.reset();
  is_checking_ = false;
  // Not by the lists: an allocation that fails can leave a request between two of them.
  requests_.for_each([this](Request& request) {
    if (request.is_ours) {
      request.hook.unlink();
      finish(request, Errc::connection_lost);
    }
  });
}

void Responder::finish(Request& request, Errc outcome) {
  if (!request.borrowed) {
    release(request);
    return;
  }
  request.leases.clear();
  request.staged.reset();  // it may be of another connection's pool, which can go first
  give_back_receive(request);
  request.outcome = outcome;
  request.is_ours = false;
  answered_.push_back(request);
}

void Responder::give_back_receive(Request& request) {
  if (request.received) {
    request.received.reset();
    --receives_held_;
  }
}

void Responder::release(Request& request) {
  if (request.had_chunks) [[unlikely]] {
    forget_chunks(request);
    request.header.version = wire::version_one;
    request.had_chunks = false;
  }
  request.claim.shrink(0);
  if (request.staged) [[unlikely]] {
    request.staged.reset();
  }
  give_back_receive(request);
  request.borrowed = request.is_ours = false;
  handed_out_ -= std::exchange(request.handed_out, false) ? 1 : 0;
  request.outcome = {};
  requests_.put(request);
}

}  // namespace rpcrdma::protocol
