#include "relay/requests_to_stream.hpp"

#include <fmt/format.h>

#include "binding/nfs.hpp"
#include "relay/relay.hpp"

namespace rpcrdma::relay {
namespace {

Bytes message_of(const rpcrdma_request& request) {
  return {static_cast<const std::byte*>(request.data), request.size};
}

bool wants_reply(const rpcrdma_request& request) {
  return (request.flags & RPCRDMA_NO_REPLY) == 0;
}

/// An NFS server runs calls in any order. Another program may count on the order of arrival.
bool may_be_overtaken(const rpcrdma_request& request) {
  return request.program == binding::nfs_program;
}

}  // namespace

RequestsToStream::RequestsToStream(Relay& relay, const Origin& origin)
    : relay_(relay), origin_(origin), cache_(relay.worker().shared().replies) {}

// Calls.

void RequestsToStream::add(rpcrdma_request* request) {
  if (relay_.role() == Role::server) {
    cache_.note_call(origin_, Xid{request->xid});
  }
  Exchange& exchange = exchanges_.get();
  exchange.request = request;
  exchange.xid = Xid{request->xid};
  arrived_.push_back(exchange);
}

void RequestsToStream::advance() {
  if (relay_.bypass() != nullptr) {
    take_from_bypass();
  }
  collect_redirected();
  take_redirects();
  start_arrived();
}

void RequestsToStream::start_arrived() {
  for (auto each = overtaken_.begin(); each != overtaken_.end();) {
    if (Exchange& exchange = *each++; exchange.lock.is_held()) {
      start(exchange);
    }
  }
  while (!arrived_.empty()) {
    Exchange& exchange = arrived_.front();
    if (lock_xid(exchange)) {
      start(exchange);
    } else if (may_be_overtaken(*exchange.request)) {
      overtaken_.push_back(*take_front(arrived_));
    } else {
      return;
    }
  }
}

/// False while the call has to wait. Callbacks and calls without a reply are never resent.
bool RequestsToStream::lock_xid(Exchange& exchange) {
  if (relay_.role() == Role::client || !wants_reply(*exchange.request)) {
    return true;
  }
  if (!exchange.lock.is_requested()) {
    exchange.lock.request(relay_.worker().shared().xids, origin_, exchange.xid, relay_.waker());
  }
  return exchange.lock.is_held();
}

void RequestsToStream::start(Exchange& exchange) {
  if (exchange.lock.is_requested() && handle_resend(exchange)) {
    return;
  }
  const Bytes call = message_of(*exchange.request);
  // A call without a reply is over once it is passed on, and the server could then not read it.
  // Later calls follow it through the socket, or they would overtake it.
  keeps_to_socket_ |= !wants_reply(*exchange.request);
  if (relay_.bypass() != nullptr && !keeps_to_socket_) {
    exchange.borrowed = relay_.bypass()->queue_call(call);
  }
  pass_on(exchange, call);
}

/// False if the call has to go down this relay's own stream.
bool RequestsToStream::handle_resend(Exchange& exchange) {
  const rpcrdma_resend kind = ops().resend_kind(exchange.request);
  // With procedure 0, RPCSEC_GSS makes a context, which a server may tie to the stream.
  if (kind == RPCRDMA_RESEND_IDEMPOTENT || kind == RPCRDMA_RESEND_SESSION ||
      (kind == RPCRDMA_RESEND_GSS && exchange.request->procedure == 0)) {
    return false;
  }
  exchange.key = CallKey::of(origin_, *exchange.request, kind);
  const auto original = cache_.find(*exchange.key, relay_.worker().now());
  if (!original) {
    return false;
  }
  if (const auto* reply = std::get_if<std::shared_ptr<const ReplyCache::Reply>>(&*original)) {
    const iovec piece = to_iovec(**reply);
    send_reply(exchange, {&piece, 1}, nullptr);
    return true;
  }
  auto redirect = std::make_shared<Redirect>(message_of(*exchange.request), relay_.waker());
  if (!std::get<std::shared_ptr<RedirectInbox>>(*original)->post(redirect)) {
    return false;
  }
  exchange.redirect = std::move(redirect);
  exchange.stage.unlink();
  redirected_.push_back(exchange);
  return true;
}

void RequestsToStream::pass_on(Exchange& exchange, Bytes message) {
  exchange.deadline = relay_.worker().now() + relay_.options().reply_timeout;
  exchange.stage.unlink();
  started_.push_back(exchange);
  if (exchange.borrowed) {
    awaited_.insert(exchange);
  } else {
    exchange.piece = to_iovec(message);
    relay_.writer().push(exchange, wire::MessageType::call, {&exchange.piece, 1});
  }
}

void RequestsToStream::take_redirects() {
  while (inbox_) {
    Exchange& exchange = exchanges_.get();
    exchange.redirect = inbox_->take();
    if (!exchange.redirect) {
      exchanges_.put(exchange);
      return;
    }
    exchange.xid = Xid{load<std::uint32_t>(exchange.redirect->call())};
    if (SocketBypass* bypass = relay_.bypass()) {
      bypass->admit_call(exchange.xid);  // the original is over, since the resend has its lock
    }
    pass_on(exchange, exchange.redirect->call());
  }
}

void RequestsToStream::on_written(Outgoing& message) {
  auto& exchange = static_cast<Exchange&>(message);
  if (exchange.request != nullptr && !wants_reply(*exchange.request)) {
    has_batched_ = true;
    ops().finish(end_call(exchange));
    recycle(exchange);
  } else if (exchange.early.buffer) {
    answer(exchange, std::exchange(exchange.early, {}));
  } else {
    awaited_.insert(exchange);
  }
}

// Replies.

/// Of several calls with one XID, the oldest; null if none has been written.
RequestsToStream::Exchange* RequestsToStream::take_awaited(Xid xid) {
  const auto found = awaited_.lower_bound(xid);
  if (found == awaited_.end() || found->xid != xid) {
    return nullptr;
  }
  found->by_xid.unlink();
  return &*found;
}

void RequestsToStream::on_reply(Record record) {
  const Xid xid{load<std::uint32_t>(record.bytes())};
  if (Exchange* exchange = take_awaited(xid)) {
    answer(*exchange, std::move(record));
    return;
  }
  // A server may turn a call down after its header. The request has to last until it is written.
  Outgoing* begun = relay_.writer().begun();
  if (begun != nullptr && begun->type == wire::MessageType::call &&
      static_cast<Exchange*>(begun)->xid == xid) {
    static_cast<Exchange*>(begun)->early = std::move(record);
  } else {
    ++relay_.worker().closed_totals().counters.dropped_unknown_xid;
  }
}

void RequestsToStream::take_from_bypass() {
  SocketBypass& bypass = *relay_.bypass();
  while (std::unique_ptr<DirectReply> direct_reply = bypass.take_reply()) {
    const std::span pieces = direct_reply->pieces();
    Exchange* exchange = take_awaited(Xid{load<std::uint32_t>(to_bytes(pieces.front()))});
    if (exchange == nullptr) {
      ++relay_.worker().closed_totals().counters.dropped_unknown_xid;
      continue;
    }
    exchange->direct_reply = std::move(direct_reply);
    keep_reply(*exchange, pieces);
    send_reply(*exchange, pieces, nullptr);
  }
  while (const auto xid = relay_.connection() == nullptr ? bypass.take_skipped() : std::nullopt) {
    if (Exchange* exchange = take_awaited(*xid)) {
      drop(*exchange);
    }
  }
}

void RequestsToStream::collect_redirected() {
  for (auto each = redirected_.begin(); each != redirected_.end();) {
    Exchange& exchange = *each++;
    const std::shared_ptr<Redirect> redirect = exchange.redirect;
    const std::optional<Bytes> reply = redirect->reply();
    if (reply && reply->empty()) {
      relay_.hang_up({Errc::connection_lost, "the stream of a resent call's original has ended"});
      drop(exchange);
    } else if (reply) {
      const iovec piece = to_iovec(*reply);
      send_reply(exchange, {&piece, 1}, nullptr);
    }
  }
}

void RequestsToStream::answer(Exchange& exchange, Record record) {
  if (exchange.request == nullptr) {
    std::exchange(exchange.redirect, nullptr)->complete(record.bytes());
    drop(exchange);
    return;
  }
  const iovec piece = to_iovec(record.bytes());
  exchange.charge = std::move(record.charge);
  keep_reply(exchange, {&piece, 1});
  send_reply(exchange, {&piece, 1}, std::move(record.buffer));
}

/// Before the XID is unlocked, so that a resend which waits for it finds the reply.
void RequestsToStream::keep_reply(const Exchange& exchange,
                                  std::span<const iovec> pieces) noexcept {
  if (!exchange.key || (exchange.key->is_gss && refuses_redirects_)) {
    return;
  }
  try {
    ReplyCache::Original original;
    if (exchange.key->is_gss) {
      inbox_ = inbox_ ? inbox_ : std::make_shared<RedirectInbox>(relay_.waker());
      original = inbox_;
    } else if (const std::size_t size = total_size(pieces); cache_.takes(size)) {
      auto reply = std::make_shared<ReplyCache::Reply>();
      reply->reserve(size);
      for (const iovec& piece : pieces) {
        reply->insert(reply->end(), to_bytes(piece).begin(), to_bytes(piece).end());
      }
      original = std::move(reply);
    } else {
      relay_.log(LogLevel::info, "a reply is too large for `process_memory` to keep for a resend");
      return;
    }
    if (!cache_.keep(*exchange.key, std::move(original), relay_.worker().now())) {
      relay_.log(LogLevel::error,
                 "a reply is not kept for a resend: kept replies fill their share of "
                 "`process_memory`");
    }
  } catch (const std::bad_alloc&) {
    relay_.log(LogLevel::error, "a reply is not kept for a resend: out of memory");
  }
}

void RequestsToStream::send_reply(Exchange& exchange, std::span<const iovec> pieces,
                                  Buffer buffer) {
  if (relay_.connection() == nullptr) {
    drop(exchange);
    return;
  }
  const auto on_sent = [](void* context, int /*error*/) noexcept {
    auto& sent = *static_cast<Exchange*>(context);
    sent.owner->recycle(sent);
    if (sent.owner->relay_.connection() == nullptr) {
      sent.owner->relay_.run_soon();
    }
  };
  exchange.owner = this;
  const bool is_over_limit = total_size(pieces) > relay_.options().max_message;
  const bool is_borrowed = exchange.charge || exchange.direct_reply;
  const rpcrdma_message reply{pieces.data(), pieces.size(), buffer.release()};
  const int result =
      ops().reply(end_call(exchange), &reply, is_borrowed ? +on_sent : nullptr, &exchange);
  if (result != 0 || !is_borrowed) {
    recycle(exchange);
  }
  if (result == -raw(Errc::too_big)) {
    relay_.log(LogLevel::error,
               is_over_limit ? "answered ERR_CHUNK: a reply is over `max_message`"
                             : "answered ERR_CHUNK: a reply outgrew its call's chunks, or the call "
                               "had a Write chunk for a program other than NFS");
  }
}

// Endings.

rpcrdma_request* RequestsToStream::end_call(Exchange& exchange) {
  if (const auto redirect = std::exchange(exchange.redirect, nullptr)) {
    if (exchange.request != nullptr) {
      redirect->detach();
    } else {
      redirect->complete({});
    }
  }
  exchange.stage.unlink();
  exchange.by_xid.unlink();
  if (const auto borrowed = std::exchange(exchange.borrowed, nullptr)) {
    borrowed->withdraw();
  }
  exchange.early = {};
  exchange.key.reset();
  exchange.lock.release();
  return std::exchange(exchange.request, nullptr);
}

void RequestsToStream::recycle(Exchange& exchange) {
  exchange.charge = {};
  exchange.direct_reply.reset();
  exchanges_.put(exchange);
}

void RequestsToStream::drop(Exchange& exchange) {
  if (rpcrdma_request* request = end_call(exchange)) {
    ops().drop(request);
  }
  recycle(exchange);
}

void RequestsToStream::drop_all(Exchanges& exchanges) {
  while (!exchanges.empty()) {
    drop(exchanges.front());
  }
}

void RequestsToStream::on_abandoned(Outgoing& message) {
  drop(static_cast<Exchange&>(message));
}

void RequestsToStream::stop() {
  drop_all(arrived_);
  drop_all(overtaken_);
  for (auto each = started_.begin(); each != started_.end();) {
    Exchange& exchange = *each++;
    if (exchange.request == nullptr) {
      continue;  // another connection waits for this one
    }
    if (relay_.writer().withdraw(exchange)) {
      drop(exchange);
    } else if (relay_.bypass() != nullptr && wants_reply(*exchange.request)) {
      relay_.bypass()->skip_call(exchange.xid);
    }
  }
}

void RequestsToStream::drop_awaited() {
  while (!awaited_.empty()) {
    drop(*awaited_.begin());
  }
}

void RequestsToStream::refuse_redirects() {
  refuses_redirects_ = true;
  if (const auto inbox = std::exchange(inbox_, nullptr)) {
    inbox->close();
  }
}

void RequestsToStream::end() {
  refuse_redirects();
  for (Exchanges* exchanges : {&arrived_, &overtaken_, &started_, &redirected_}) {
    drop_all(*exchanges);
  }
  cache_.end(relay_.worker().now());
}

Time RequestsToStream::first_deadline() const {
  return started_.empty() ? never : started_.front().deadline;
}

Time RequestsToStream::last_deadline() const {
  return started_.empty() ? never : started_.back().deadline;
}

Error RequestsToStream::timeout_error() const noexcept {
  const Exchange& oldest = started_.front();
  const Bytes call =
      oldest.request != nullptr ? message_of(*oldest.request) : oldest.redirect->call();
  return Error::with_text(Errc::timed_out, [call] {
    return fmt::format("procedure {} of program {} got no reply within `reply_timeout`",
                       load<std::uint32_t>(call, 5 * word_size),
                       load<std::uint32_t>(call, 3 * word_size));
  });
}

}  // namespace rpcrdma::relay
