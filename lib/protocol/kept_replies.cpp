// Both ends of a reply that does not fit (docs/extensions.md), in the order in which they act: the
// responder keeps it, the requester offers room, the responder fills that; or either gives up.

#include "protocol/call_chunks.hpp"
#include "protocol/requester.hpp"
#include "protocol/responder.hpp"
#include "protocol/write_chunks.hpp"

namespace rpcrdma::protocol {

/// Turns the request into the RDMA_ERROR that tells its caller the size.
void Responder::keep_until_offered(Request& request, const Gather& reply) {
  // A grant counts on the receive buffers of calls that have had their answer.
  const bool uses_receive =
      request.received && std::ranges::any_of(reply.pieces(), [&request](Bytes piece) {
        return contains(request.received->bytes, piece);
      });
  request.kept = std::make_unique<Gather>(uses_receive ? copy_to_pool(request, reply) : reply);
  request.kept_for = {};
  give_back_receive(request);
  request.contents.clear();
  request.stream.clear();
  request.invalidate.reset();
  request.header.clear_chunks();
  request.header.procedure = wire::Procedure::error;
  request.header.error = wire::ErrorCode::kept;
  request.header.kept_size = to_length(reply.size());
}

[[gnu::noinline]] void Requester::on_kept(Call& call, const wire::Header& header) {
  if (!takes_any_size(resources_, call) || call.kept != Call::Kept::no ||
      header.kept_size == Length{}) {
    ++resources_.counters.dropped_malformed;
    return;
  }
  ++resources_.counters.kept_replies;
  resources_.credits.on_grant(header.credit);
  call.kept = Call::Kept::needs_room;
  call.kept_size = to_size(header.kept_size);
  call.by_stage.unlink();
  if (!revoke(call)) {
    queue_for_room(call);
  }
}

void Requester::queue_for_room(Call& call) {
  unplan(call);
  resources_.registrar.on_unlocked();
  call.stage = Call::Stage::sent;
  call.by_stage.unlink();
  const auto is_newer = [&call](const Call& other) { return other.sequence > call.sequence; };
  sent_.insert(std::ranges::find_if(sent_, is_newer), call);
  call.waited_for_room = {};
  needing_room_.push_back(call);
  if (call.finished) {
    return;
  }
  if (!call.failure && call.kept_size > call.reply_limit) {
    ++resources_.counters.dropped_oversize;
    call.failure = over_limit(call, call.kept_size);
  }
  if (call.failure) {
    give_up(call);
  }
}

[[gnu::noinline]] bool Requester::offer_room() {
  while (!needing_room_.empty() && resources_.sends.has_room(max_work_per_call)) {
    Call& call = needing_room_.front();
    resources_.top_up();
    if (resources_.receives.posted() < resources_.credits.receives_owed() ||
        !resources_.reserve_send()) {
      return true;
    }
    if (!call.finished) {
      try {
        if (prepare_room(resources_, call) == try_later) {
          return true;
        }
      } catch (const std::bad_alloc&) {
        call.failure = current_error();
      }
      if (call.failure) {
        give_up(call);
      }
    }
    if (call.finished) {
      unplan(call);
      plan_empty_offer(call);  // which declines the reply
    }
    send_with_chunks(call);
    call.by_room.unlink();
    call.kept = Call::Kept::has_room;
  }
  return false;
}

[[gnu::noinline]] void Responder::take_room(const wire::Header& header) {
  const auto kept =
      std::ranges::find(kept_, header.xid, [](const Request& each) { return each.header.xid; });
  if (kept == kept_.end()) {
    refuse(header, wire::ErrorCode::chunk);
    return;
  }
  Request& request = *kept;
  request.hook.unlink();
  resources_.credits.on_kept_reply_gone();
  if (!take_credit()) {
    return;
  }
  take_header(request, header.xid, header.credit);
  request.header.has_reply_chunk = true;
  request.header.reply_chunk = header.reply_chunk;
  if (resources_.negotiated.remote_invalidation) {
    request.invalidate = handle_to_invalidate(request.header);
  }
  if (encoded_size(request.header) <= resources_.negotiated.send_threshold &&
      plan_reply(resources_, request, *request.kept)) {
    replying_.push_back(request);
  } else {
    request.outcome = Errc::cancelled;
    answer_with_error(request, wire::ErrorCode::chunk);
  }
}

void Requester::age_needing_room(Duration time) {
  for (Call& call : needing_room_) {
    call.waited_for_room += time;
    if (!call.finished && call.waited_for_room > resources_.options.stall_timeout) {
      call.failure = {
          static_cast<Errc>(ENOMEM),
          "the call has run, but for all of `stall_timeout` there was no memory for its "
          "long reply"};
      give_up(call);
    }
  }
}

void Responder::age_kept(Duration time) {
  for (Request& request : kept_) {
    request.kept_for += time;
  }
  // The first tick may have come at once.
  while (!kept_.empty() && kept_.front().kept_for > resources_.options.stall_timeout) {
    Request& request = *take_front(kept_);
    resources_.credits.on_kept_reply_gone();
    resources_.note_refusal(request.header.xid,
                            "its caller did not fetch the long reply within `stall_timeout`");
    finish(request, Errc::timed_out);
  }
}

void Requester::give_up(Call& call) {
  note_refusal(call);
  queue_.complete(call);
  ++abandoned_;
}

}  // namespace rpcrdma::protocol
