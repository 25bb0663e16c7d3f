#include "protocol/call_chunks.hpp"

#include <fmt/format.h>

namespace rpcrdma::protocol {
namespace {

using memory::Access;
using memory::Registrable;

/// 16 KiB, 128 KiB, 1 MiB, 8 MiB.
constexpr std::size_t first_allowance = 16 * kib;
constexpr unsigned allowance_growth = 3;
constexpr unsigned max_retries = 3;

bool may_retry_longer(const Call& call) {
  // RPCSEC_GSS signs the XID, which a retry has to change.
  return call.shape.results && call.shape.results->excess == binding::Excess::retry &&
         !call.no_reply && call.max_reply == 0 && call.rpc.protection == wire::Protection::none;
}

bool fits(std::size_t size, std::size_t threshold) {
  return wire::min_header_size + size <= threshold;
}

/// Whether the call makes room only once it knows that its reply is long. A caller that counts its
/// replies may be slow to take them, so it has its memory before its call runs.
bool waits_for_size(const Resources& resources, const Call& call) {
  return takes_any_size(resources, call) && !call.counts_reply &&
         (fits(call.shape.reply_size, resources.negotiated.receive_threshold) ||
          (call.has_open_item && call.result_buffer.empty()));
}

/// What to add for results that have no bound.
std::size_t allowance(const Options& options, const Call& call, binding::Excess excess) {
  if (excess == binding::Excess::none) {
    return 0;
  }
  return may_retry_longer(call) ? first_allowance << (allowance_growth * call.retries)
                                : options.reply_size;
}

ReplyBound bound_reply(const Resources& resources, const Call& call) {
  const Options& options = resources.options;
  const std::size_t limit = call.reply_limit;
  if (waits_for_size(resources, call)) {
    return {std::min(resources.long_replies.room_for(call.rpc), limit), 0};
  }
  if (!call.shape.results) {
    const std::size_t guess = call.short_reply ? 0 : options.reply_size;
    return {call.max_reply != 0 ? limit : std::min(guess, limit), 0};
  }
  const binding::Bound& results = *call.shape.results;
  const std::size_t total =
      call.shape.reply_size + (call.shape.is_open && call.max_reply != 0
                                   ? limit
                                   : allowance(options, call, results.excess));
  if (!results.takes_write_chunk) {
    return {std::min(total, limit), 0};
  }
  std::size_t room = limit;
  if (!call.result_buffer.empty()) {
    room = std::min(call.result_buffer.size(), limit);
  } else if (call.max_reply == 0 && call.has_open_item) {
    room = options.unbounded_result;
  }
  const std::size_t item = std::min(results.first_item, room);
  return {std::min(total - padded(results.first_item), limit) + padded(item), item};
}

void stage(Resources& resources, Call& call, Registrable registrable) {
  const CallPlan& plan = call.plan;
  const fabric::Properties& fabric = resources.endpoint->properties();
  if (plan.form == CallForm::reduced || plan.form == CallForm::long_call) {
    Gather bytes;
    bytes.append(call.message, plan.read.position, plan.read.size);
    // The caller may write to its memory as soon as the call has failed or timed out.
    resources.bouncer.stage(bytes, {.staged = call.staged.get()},
                            fabric.keeps_read_pages ? Registrable::no : registrable, call.source);
  }
  if (plan.offer != Offer::none) {
    const MutableBytes wanted =
        plan.offer == Offer::write_chunk ? call.result_buffer : MutableBytes{};
    // A device does not tell whether the server has written all that it reports. If it has not,
    // what the sink held before is taken for the reply, and must not be another user's.
    const memory::Caller caller{fabric.counts_access ? 0 : wire::digest_caller(call.message)};
    call.sink_bounce =
        resources.bouncer.place(wanted, plan.offer_size, registrable, caller, call.sink);
  }
}

/// The call was built in the pool of another path, which has another protection domain.
void move_into_own_pool(Resources& resources, Call& call) {
  memory::Block own = resources.bulk.get(call.message.size());
  const MutableBytes bytes = own->bytes().first(call.message.size());
  call.message.copy_to(bytes);
  call.message = Gather(bytes);
  call.staged = std::move(own);
}

Errc expose(Resources& resources, Call& call, std::size_t size) {
  return resources.registrar.within_budget(size, [&] {
    Errc why = resources.exposer.prepare(call.source, Access::read, call.exposures);
    if (why == Errc{}) {
      why = resources.exposer.prepare(call.sink, Access::write, call.exposures);
    }
    if (why != Errc{}) {
      resources.exposer.release(call.exposures);
    }
    return why;
  });
}

/// How much the responder put into the one segment that we offered; nothing if it lies about it.
std::optional<std::size_t> used_of(const wire::Chunk& echoed, const Segment& offered) {
  // RFC 8267, section 6.4.1, lets an unused chunk come back empty.
  if (echoed.empty()) {
    return 0;
  }
  const Segment& first = echoed.front();
  const bool unchanged = first.handle == offered.handle && first.offset == offered.offset;
  if (echoed.size() > 1 || first.length > offered.length ||
      (!unchanged && first.length != Length{})) {
    return std::nullopt;
  }
  return to_size(first.length);
}

[[gnu::cold, gnu::noinline]] void mismatch(Call& call, std::string_view what) {
  call.failure = {Errc::bad_reply, fmt::format("{}: {}", what, explain(Errc::bad_reply))};
}

/// False, with the call's `failure`, if the server has reported bytes that it did not write.
bool is_written(Call& call, std::size_t size) {
  if (call.written < size) {
    call.failure = {Errc::bad_reply,
                    fmt::format("the server reported {} bytes in a chunk, but wrote only {}", size,
                                call.written)};
  }
  return call.written >= size;
}

/// Puts the item from the Write chunk back between the inline bytes.
[[gnu::noinline]] void splice_item(Call& call, Bytes stream, const binding::Items& items) {
  const binding::Item item = items.empty() ? binding::Item{stream.size(), 0} : items.front();
  // Older responders count the padding as written.
  if (call.placed < item.size || call.placed > padded(item.size)) {
    mismatch(call, fmt::format("{} bytes came in the Write chunk for a result of {}", call.placed,
                               item.size));
    return;
  }
  if (!is_written(call, item.size)) {
    return;
  }
  call.first_item = call.sink.runs.front().bytes.first(item.size);
  call.reply.append(stream.first(item.position));
  call.reply.append(call.first_item);
  call.reply.append(padding_for(item.size));
  call.reply.append(stream.subspan(item.position));
}

/// The result came inline, in the Reply chunk or through a bounce buffer.
[[gnu::noinline]] void copy_to_result_buffer(Call& call) {
  if (call.first_item.size() > call.result_buffer.size()) {
    call.failure = {Errc::too_big, fmt::format("a result of {} bytes does not fit its buffer of {}",
                                               call.first_item.size(), call.result_buffer.size())};
    return;
  }
  copy(call.first_item, call.result_buffer);
  call.first_item = call.result_buffer.first(call.first_item.size());
}

/// The call has claimed `size` bytes.
Errc stage_and_expose(Resources& resources, Call& call, std::size_t size) {
  if (call.source.runs.empty() && call.sink.runs.empty()) {
    stage(resources, call, Registrable::presumably);
  }
  Errc why = expose(resources, call, size);
  if (memory::Registrar::is_unregistrable(why)) {
    stage(resources, call, Registrable::no);
    why = expose(resources, call, size);
  }
  if (why != Errc{} && why != try_later) {
    call.failure = resources.registrar.failure(why, size);
  }
  return why;
}

[[gnu::noinline]] Errc plan_and_expose(Resources& resources, Call& call) {
  if (!call.has_chunks) {
    // Callbacks use no chunks (RFC 8167, section 5.3).
    const bool reverse = resources.role == Role::server;
    const ReplyBound bound = reverse || call.no_reply ? ReplyBound{} : bound_reply(resources, call);
    const CallPlan plan = plan_call(call.message, call.shape.items, bound, resources.negotiated);
    if (!plan.has_chunks()) {
      return {};
    }
    if (reverse) {
      call.failure = {Errc::too_big,
                      fmt::format("a callback of {} bytes does not fit the {} that can go inline; "
                                  "raise `inline` at both ends",
                                  call.message.size(),
                                  resources.negotiated.send_threshold - wire::min_header_size)};
      return Errc::too_big;
    }
    call.plan = plan;
    call.has_chunks = true;
  }
  const std::size_t size = call.plan.read.size + call.plan.offer_size;
  if (!resources.call_quota.claim(size, call.claim, resources.bulk.idle_bytes())) {
    return try_later;
  }
  if (call.staged && !resources.bulk.owns(call.staged.get())) {
    move_into_own_pool(resources, call);
  }
  return stage_and_expose(resources, call, size);
}

[[gnu::noinline]] void rebuild_from_parts(Resources& resources, Call& call) {
  const bool reduced = call.plan.offer == Offer::write_chunk;
  const Bytes stream = call.placed != 0 && !reduced
                           ? call.sink.runs.front().bytes.first(call.placed)
                           : call.inline_reply;
  if (!wire::starts_as(stream, call.rpc.xid, wire::MessageType::reply)) {
    mismatch(call, "the Reply chunk holds no reply to this call");
    return;
  }
  if (call.retries != 0) {
    store(writable(stream), 0, raw(call.callers_xid));
  }
  binding::Items items;
  call.results_offset = wire::find_results(stream);
  if (call.results_offset != 0 && call.shape.has_bulk_result) {
    wire::Reader in(stream);
    in.skip(call.results_offset);
    const auto first = reduced ? binding::FirstItem::reduced : binding::FirstItem::present;
    binding::read_results(*call.procedure, in, first, items);
  }

  if (reduced) {
    splice_item(call, stream, items);
  } else {
    call.reply.assign(stream);
    if (!items.empty()) {
      call.first_item = stream.subspan(items.front().position, items.front().size);
    }
  }

  if (!call.result_buffer.empty() && call.first_item.data() != call.result_buffer.data()) {
    copy_to_result_buffer(call);
  }
  if (call.reply.size() > call.reply_limit && !call.failure) {
    call.failure = Error(Errc::too_big);
  }
  if (call.plan.offer == Offer::reply_chunk && waits_for_size(resources, call)) {
    resources.long_replies.note(call.rpc, call.placed);
  }
}

}  // namespace

bool goes_inline(const Resources& resources, const Call& call) {
  const Negotiated& negotiated = resources.negotiated;
  if (!fits(call.message.size(), negotiated.send_threshold) || call.has_chunks) {
    return false;
  }
  if (!call.shape.is_open) {
    return fits(call.shape.reply_size, negotiated.receive_threshold);
  }
  return (waits_for_size(resources, call) && resources.long_replies.empty()) ||
         fits(call.reply_limit, negotiated.receive_threshold);
}

Errc prepare_chunks(Resources& resources, Call& call) {
  if (goes_inline(resources, call)) {
    return {};
  }
  const Errc why = plan_and_expose(resources, call);
  if (why != Errc::locked_memory || call.plan.offer != Offer::reply_chunk ||
      !waits_for_size(resources, call)) {
    return why;
  }
  // The room was only a guess.
  resources.long_replies.forget(call.rpc);
  call.drop_plan();
  call.failure = {};
  return plan_and_expose(resources, call);
}

Errc prepare_room(Resources& resources, Call& call) {
  call.plan = {.form = CallForm::none,
               .read = {},
               .offer = Offer::reply_chunk,
               .offer_size = call.kept_size};
  call.has_chunks = true;
  // The calls that hold the memory may be waiting at the server until this reply has left it.
  memory::Quota& quota = resources.call_quota;
  if (!quota.claim(call.kept_size, call.claim, resources.bulk.idle_bytes()) &&
      !quota.overdraw_alone(call.kept_size, call.claim)) {
    call.awaited_overdraft = quota.await_overdraft();
    return try_later;
  }
  call.awaited_overdraft = {};
  return stage_and_expose(resources, call, call.kept_size);
}

void plan_empty_offer(Call& call) {
  call.plan = {.form = CallForm::none, .read = {}, .offer = Offer::reply_chunk};
  call.has_chunks = true;
}

void build_chunk_lists(Resources& resources, const Call& call, wire::Header& header,
                       Gather& payload) {
  const CallPlan& plan = call.plan;
  header.clear_chunks();
  const bool has_payload = plan.form == CallForm::whole || plan.form == CallForm::reduced;
  header.procedure = has_payload ? wire::Procedure::msg : wire::Procedure::nomsg;
  header.has_reply_chunk = plan.offer == Offer::reply_chunk;
  for (const memory::Exposure& each : call.exposures) {
    if (each.access == Access::read) {
      header.read_list.push_back({static_cast<std::uint32_t>(plan.read.position), each.segment});
    } else if (plan.offer == Offer::write_chunk) {
      header.write_list.emplace_back().push_back(each.segment);
    } else {
      header.reply_chunk.push_back(each.segment);
    }
  }

  payload.clear();
  if (!has_payload) {
    resources.counters.long_call_bytes += plan.read.size;
    return;
  }
  // The item's padding leaves the stream with it (RFC 8166, section 3.4.4.4).
  payload.append(call.message, 0, plan.read.position);
  payload.append(call.message, plan.read.end(), call.message.size() - plan.read.end());
  resources.counters.read_chunk_bytes += plan.read.size;
}

[[gnu::noinline]] void accept_chunk_lists(Resources& resources, Call& call,
                                          const wire::Header& header) {
  const Offer offer = call.plan.offer;
  if (header.write_list.size() > (offer == Offer::write_chunk ? 1U : 0U) ||
      (header.has_reply_chunk && offer != Offer::reply_chunk)) {
    mismatch(call, "a chunk came back that was not offered");
    return;
  }
  const auto used = used_of(header.has_reply_chunk ? header.reply_chunk : header.write_list.front(),
                            call.exposures.back().segment);
  if (!used) {
    mismatch(call, "a chunk came back changed or longer");
    return;
  }
  call.placed = *used;
  call.written = call.exposures.back().bytes_moved();
  const bool is_long = offer == Offer::reply_chunk && call.placed != 0;
  if (is_long != (header.procedure == wire::Procedure::nomsg)) {
    mismatch(call, "the reply is both inline and in the Reply chunk, or in neither");
    return;
  }
  if (is_long && !is_written(call, call.placed)) {
    return;
  }
  (is_long ? resources.counters.long_reply_bytes : resources.counters.write_chunk_bytes) +=
      call.placed;
  if (call.placed != 0 && call.sink_bounce != nullptr) {
    resources.counters.*call.sink_bounce += call.placed;
  }
}

[[gnu::noinline]] [[gnu::cold, gnu::noinline]] Error over_limit(const Call& call,
                                                                std::size_t size) noexcept {
  return Error::with_text(Errc::too_big, [&] {
    return fmt::format("a reply of {} bytes is over the {} that {} allowed", size, call.reply_limit,
                       call.reply_limit == call.max_reply ? "its call" : "`max_message`");
  });
}

bool retry_longer(const Options& options, Call& call) {
  if (!may_retry_longer(call) || call.retries == max_retries ||
      call.plan.offer_size >= options.max_message) {
    return false;
  }
  if (call.retries++ == 0) {
    call.callers_xid = call.rpc.xid;
  }
  // Far from the XIDs that the caller is counting through.
  constexpr std::uint32_t quarter = 1U << 30;
  call.rpc.xid = Xid{raw(call.rpc.xid) + quarter};
  store(call.retry_xid, 0, raw(call.rpc.xid));
  Gather message(call.retry_xid);
  message.append(call.message, word_size, call.message.size() - word_size);
  call.message = message;
  return true;
}

void retire_source(const Resources& resources, Call& call) {
  for (const memory::Run& run : call.source.runs) {
    if (run.block != nullptr && resources.endpoint->properties().keeps_read_pages) {
      run.block->retire();
    }
  }
}

void rebuild_reply(Resources& resources, Call& call) {
  if (call.has_chunks || call.shape.has_bulk_result || call.retries != 0 ||
      !call.result_buffer.empty()) [[unlikely]] {
    rebuild_from_parts(resources, call);
  } else {
    call.reply.assign(call.inline_reply);
    call.results_offset = wire::find_results(call.inline_reply);
  }
}

}  // namespace rpcrdma::protocol
