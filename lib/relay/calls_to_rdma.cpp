#include "relay/calls_to_rdma.hpp"

#include "relay/relay.hpp"

namespace rpcrdma::relay {
namespace {

/// Whether the same call would fail again on a new connection.
bool is_lasting(Errc code) {
  return code == Errc::err_chunk || code == Errc::too_big || code == Errc::bad_reply;
}

}  // namespace

bool CallsToRdma::is_below_limits() const {
  // As many may be queued as are in flight, and the library needs memory for its chunks too.
  const Options& options = relay_.options();
  return exchanges_.in_use() <
             std::size_t{2} * std::max(options.credits, options.callback_credits) &&
         held_ < options.connection_memory / 2;
}

std::size_t CallsToRdma::cost_of(const Record& record) {
  constexpr std::size_t bookkeeping = 512;
  return record.charge ? 0 : record.buffer->size + bookkeeping;
}

void CallsToRdma::add(Record record) {
  if (has_room()) {
    call(std::move(record));
  } else {
    backlog_.push_back(std::move(record));
  }
}

void CallsToRdma::advance() {
  while (!backlog_.empty() && is_below_limits()) {
    Record oldest = std::move(backlog_.front());
    backlog_.pop_front();
    call(std::move(oldest));
  }
}

void CallsToRdma::call(Record record) {
  Exchange& exchange = exchanges_.get();
  exchange.owner = this;
  exchange.xid = Xid{load<std::uint32_t>(record.bytes())};
  exchange.charge = std::move(record.charge);
  exchange.held = record.size;
  held_ += record.size;
  if (relay_.connection() == nullptr) {
    refuse(exchange);
    return;
  }

  const iovec piece = to_iovec(record.bytes());
  rpcrdma_call call{};
  call.message = {&piece, 1, record.buffer.release()};
  call.timeout_ns = static_cast<std::uint64_t>(relay_.options().reply_timeout.count());
  call.done = [](void* context, rpcrdma_reply* /*reply*/) noexcept {
    auto& own = *static_cast<Exchange*>(context);
    own.owner->on_reply(own);
  };
  call.context = &exchange;
  call.flags = RPCRDMA_COUNT_REPLY;
  rpcrdma_error error;  // NOLINT(*-member-init): filled in if it is needed
  if (ops().call(relay_.connection(), &call, &exchange.reply, &error) != 0) {
    recycle(exchange);
    throw Failure(to_error(error));
  }
  unanswered_.push_back(exchange);
}

void CallsToRdma::on_reply(Exchange& exchange) noexcept {
  const rpcrdma_reply& reply = *exchange.reply;
  const auto code = static_cast<Errc>(-reply.error);
  exchange.unanswered.unlink();
  relay_.run_soon();
  // The reply to the first call with an XID answers a client's retransmission too.
  // A batched call gets nothing: a client that leaves with bytes unread resets its connection.
  if (relay_.writer().is_closed() || code == Errc::duplicate_xid ||
      (reply.flags & RPCRDMA_NO_REPLY) != 0) {
    recycle(exchange);
  } else if (code == Errc{}) {
    exchange.held += reply.size;
    held_ += reply.size;
    relay_.writer().push(exchange, wire::MessageType::reply, {reply.pieces, reply.count});
  } else if (is_lasting(code)) {
    // Hanging up would have the caller resend for ever.
    relay_.log(LogLevel::error, reply.error_text);
    refuse(exchange);
  } else {
    relay_.hang_up({code, code == Errc::timed_out ? "no reply came over RDMA within `reply_timeout`"
                                                  : reply.error_text});
    // A client resends its call. A server may be waiting for its callback before it answers.
    if (relay_.role() == Role::server) {
      refuse(exchange);
    } else {
      recycle(exchange);
    }
  }
}

void CallsToRdma::refuse(Exchange& exchange) {
  constexpr std::uint32_t system_err = 5;
  if (relay_.connection() == nullptr) {
    relay_.on_lost_callback();
  }
  if (relay_.writer().is_closed()) {
    recycle(exchange);
    return;
  }
  store(exchange.refusal, 0, raw(exchange.xid));
  store(exchange.refusal, word_size, raw(wire::MessageType::reply));
  store(exchange.refusal, 5 * word_size, system_err);
  exchange.piece = to_iovec(exchange.refusal);
  relay_.writer().push(exchange, wire::MessageType::reply, {&exchange.piece, 1});
}

void CallsToRdma::recycle(Exchange& exchange) {
  if (rpcrdma_reply* reply = std::exchange(exchange.reply, nullptr)) {
    ops().release(reply);
  }
  exchange.charge = {};
  held_ -= exchange.held;
  exchanges_.put(exchange);
}

void CallsToRdma::cancel_all() {
  backlog_.clear();
  for (const Exchange& exchange : unanswered_) {
    ops().cancel(exchange.reply);
  }
}

}  // namespace rpcrdma::relay
