#include "protocol/connection.hpp"

#include "protocol/route.hpp"

namespace rpcrdma::protocol {
namespace {

wire::Features features_for(Role role, Extensions extensions) {
  if (extensions == Extensions::off) {
    return wire::Features::none;
  }
  // A client that passes on the calls of others cannot tell which of those still wait.
  const bool relays = role == Role::client && extensions == Extensions::anonymous;
  return relays ? without(wire::Features::all, wire::Features::overlap) : wire::Features::all;
}

}  // namespace

using fabric::Event;
using namespace std::chrono_literals;

Connection::Connection(Role role, Options options, const Environment& environment, CallQueue& calls,
                       memory::Waker* waker)
    : waker_(waker),
      resources_(role, std::move(options), environment),
      requester_(resources_, calls),
      responder_(resources_),
      watchdog_(resources_, requester_, responder_),
      min_batch_(role == Role::client ? 12 : std::tuple_size_v<decltype(completions_)>) {}

Connection::~Connection() {
  if (resources_.endpoint) {
    fail({Errc::cancelled, ""});
    detach();
  }
}

void Connection::attach(std::unique_ptr<fabric::Endpoint> endpoint,
                        const std::optional<wire::Identity>& identity) {
  identity_ = identity;
  resources_.endpoint = std::move(endpoint);
  resources_.state = State::connecting;
}

Error Connection::detach() {
  Error why = resources_.failure;
  requester_.on_disconnect(why);
  responder_.on_disconnect();
  resources_.exposer.detach();
  resources_.endpoint.reset();
  resources_.sends.detach();
  resources_.receives.detach();
  resources_.registrar.detach();
  resources_.call_quota.waiter.leave();
  resources_.request_quota.waiter.leave();
  watchdog_.reset();
  resources_.failure = {};
  resources_.peer_has_left = false;
  resources_.state = State::detached;
  was_established_ = false;
  starved_ = false;
  retry_at_ = never;
  return why;
}

/// A server knows its client's thresholds in time to lock no more than that client can use. It
/// keeps to Linux's 4 KiB for one that states less.
std::size_t Connection::buffer_size() const {
  const std::size_t own = resources_.options.inline_size;
  if (resources_.role == Role::client) {
    return own;
  }
  const auto peer = wire::PrivateData::decode(resources_.endpoint->properties().peer_private_data);
  return std::min(own, std::max({peer.send_size, peer.receive_size, 4 * kib}));
}

wire::PrivateData Connection::own_private_data() const {
  const Options& options = resources_.options;
  if (!options.private_data) {
    return {};
  }
  // A client answers for every handle that it will offer, and only windows are safe to
  // invalidate. A server offers none, so for it this only says that it can send such replies.
  const fabric::Properties& fabric = resources_.endpoint->properties();
  const bool able = resources_.role == Role::client
                        ? fabric.windows
                        : fabric.sends_invalidate || options.invalidate == Policy::on;
  return {.remote_invalidation = able && options.invalidate != Policy::off,
          .send_size = buffer_size(),
          .receive_size = buffer_size(),
          .features = features_for(resources_.role, options.extensions),
          .identity = resources_.role == Role::client && options.extensions == Extensions::on
                          ? identity_
                          : std::nullopt};
}

[[gnu::cold, gnu::noinline]] void Connection::on_prepared() {
  fabric::Endpoint& endpoint = *resources_.endpoint;
  resources_.registrar.attach(endpoint);
  resources_.bouncer.attach(endpoint.properties());
  resources_.exposer.attach(endpoint);
  resources_.credits.start(endpoint.properties().receive_depth);
  if (resources_.role == Role::server) {
    if (has(own_private_data().features, wire::Features::identity)) {
      identity_ = wire::PrivateData::decode(endpoint.properties().peer_private_data).identity;
    }
    if (Error why =
            resources_.registrar.refuse_connection(Resources::least_locked(buffer_size()))) {
      fail(std::move(why));
      return;
    }
  }
  Errc why = resources_.sends.attach(endpoint, buffer_size());
  if (why == Errc{}) {
    why = resources_.receives.attach(endpoint, buffer_size());
  }
  if (why == Errc{}) {
    why = resources_.top_up();
  }
  if (why != Errc{}) {
    fail(resources_.registrar.failure(why, resources_.receives.pool().slab_size()));
    return;
  }
  const auto private_data = own_private_data().encode();
  endpoint.start(resources_.options.private_data ? Bytes(private_data) : Bytes());
}

[[gnu::cold, gnu::noinline]] void Connection::on_established() {
  const wire::PrivateData own = own_private_data();
  const auto peer = wire::PrivateData::decode(resources_.endpoint->properties().peer_private_data);
  wire::Features both = own.features & peer.features;
  if (!has(both, wire::Features::no_reply)) {
    both = without(both, wire::Features::probe);  // which is answered with that feature's code
  }
  const auto mark_for = [both](wire::Features feature, std::uint32_t mark) {
    return has(both, feature) ? mark : 0;
  };
  // The only one for callbacks too.
  const std::uint32_t no_reply = mark_for(wire::Features::no_reply, wire::no_reply_mark);
  const std::uint32_t forward = no_reply | mark_for(wire::Features::any_size, wire::any_size_mark) |
                                mark_for(wire::Features::probe, wire::probe_mark) |
                                mark_for(wire::Features::overlap, wire::overlap_mark);
  const bool is_client = resources_.role == Role::client;
  resources_.negotiated = {
      .send_threshold = std::min(own.send_size, peer.receive_size),
      .receive_threshold = std::min(own.receive_size, peer.send_size),
      // Linux's server invalidates for a client that allows it, whatever it said itself.
      .remote_invalidation = own.remote_invalidation && (peer.remote_invalidation || is_client),
      .features = both,
      .no_reply = no_reply != 0,
      .identity = own.identity && has(peer.features, wire::Features::identity),
      .own_marks = is_client ? forward : no_reply,
      .peer_marks = is_client ? no_reply : forward,
  };
  if (!is_client && peer.features == wire::Features::none) {
    resources_.credits.expect_reused_credits();
  }
  resources_.state = State::established;
  was_established_ = true;
}

/// A caller that answers each reply with a call would otherwise move all of them as one batch, and
/// each end would idle while the other works. Two batches keep both busy.
[[gnu::noinline]] std::size_t Connection::half_of_flight() const {
  return std::clamp(resources_.credits.in_flight() / 2 + 2, min_batch_, completions_.size());
}

bool Connection::poll() {
  if (state() >= State::failed) {
    return false;
  }
  const std::size_t batch =
      resources_.credits.in_flight() > min_batch_ ? half_of_flight() : min_batch_;
  const std::size_t count = resources_.endpoint->poll(std::span(completions_).first(batch));
  for (const fabric::Completion& completion : std::span(completions_).first(count)) {
    if (completion.event == Event::done) {
      resources_.sends.complete(completion.count);
      if (!needs_review()) [[likely]] {
        continue;
      }
      on_send_progress();
    } else if (completion.event == Event::received) [[likely]] {
      on_received(completion);
    } else {
      on_event(completion.event);
    }
    if (resources_.failure) {
      break;
    }
  }
  return count != 0;
}

[[gnu::noinline]] void Connection::on_event(Event event) {
  ask_for_review();
  if (event == Event::prepared) {
    on_prepared();
  } else if (event == Event::established) {
    on_established();
  } else if (event == Event::progress) {
    watchdog_.hear();
    resources_.peer_has_left |= static_cast<bool>(resources_.endpoint->error());
  } else {
    fail(resources_.endpoint->error());
  }
}

[[gnu::noinline]] void Connection::on_send_progress() {
  requester_.on_send_progress();
  if (responder_.has_transfers()) {
    responder_.on_send_progress();
  }
}

void Connection::on_received(const fabric::Completion& completion) {
  watchdog_.hear();
  memory::BufferPool::Buffer buffer = resources_.receives.take();
  const Bytes message = buffer->bytes.first(completion.count);
  // A message without chunks goes by its RPC type at either end, and needs no lists.
  if (message.size() >= wire::min_header_size + min_reply_size && wire::is_bare(message) &&
      !completion.invalidated) [[likely]] {
    const Xid xid = wire::xid_of(message);
    const Bytes payload = message.subspan(wire::min_header_size);
    if (wire::starts_as(payload, xid, wire::MessageType::call)) {
      responder_.on_call({xid, wire::credit_of(message), nullptr, payload, std::move(buffer)});
      return;
    }
    if (wire::starts_as(payload, xid, wire::MessageType::reply)) {
      requester_.on_reply({xid, wire::credit_of(message), nullptr, payload, std::move(buffer)});
      return;
    }
  }
  on_any_message(completion, std::move(buffer));
}

[[gnu::noinline, gnu::flatten]] void Connection::on_any_message(
    const fabric::Completion& completion, memory::BufferPool::Buffer buffer) {
  ask_for_review();
  const auto [verdict, payload] =
      wire::decode(buffer->bytes.first(completion.count), header_,
                   {resources_.options.max_chunks, resources_.options.max_segments});
  if (verdict == wire::Verdict::over_limit) [[unlikely]] {
    ++resources_.counters.dropped_over_limit;
    resources_.note_refusal(header_.xid, "its header is over `max_chunks` or `max_segments`");
  }
  // RFC 8797, section 4.1.
  if (completion.invalidated && !requester_.on_invalidation(header_.xid, *completion.invalidated)) {
    fail({Errc::protocol_violation, "the peer invalidated a handle that is not its reply's"});
    return;
  }
  switch (route(resources_.role, verdict, header_, payload, requester_)) {
    case Route::call:
      responder_.on_call({header_.xid, header_.credit, &header_, payload, std::move(buffer)});
      break;
    case Route::reply:
      requester_.on_reply({header_.xid, header_.credit, &header_, payload, std::move(buffer)});
      break;
    case Route::err_vers:
      responder_.refuse(header_, wire::ErrorCode::vers);
      break;
    case Route::err_chunk:
      responder_.refuse(header_, wire::ErrorCode::chunk);
      break;
    case Route::discard:
      ++resources_.counters.dropped_malformed;
      break;
  }
}

void Connection::flush() {
  if (!needs_review() || transmit()) {
    resources_.sends.flush();
  }
}

[[gnu::noinline, gnu::flatten]] bool Connection::transmit() {
  if (state() != State::established) {
    return false;
  }
  // What went to a fabric that has failed would count as sent.
  if (has_queued() && !resources_.endpoint->error()) {
    const bool responder_starved = responder_.has_queued() && responder_.transmit();
    const bool is_starved = (!resources_.failure && requester_.transmit()) || responder_starved;
    if (is_starved || starved_) {
      queue_for_memory(is_starved);
    }
  }
  if (!resources_.failure) {
    resources_.top_up();  // replaces the Receives of messages that were discarded
  }
  return !resources_.failure && !resources_.endpoint->error();
}

[[gnu::noinline]] void Connection::queue_for_memory(bool is_starved) {
  resources_.counters.memory_waits += std::exchange(starved_, is_starved) ? 0 : 1;
  const std::array waiters{&resources_.call_quota.waiter, &resources_.request_quota.waiter,
                           &resources_.registrar.waiter};
  const bool is_short = std::ranges::any_of(waiters, &memory::WaitQueue::Waiter::has_shortage);
  const bool may_join = responder_.check_on_peer(is_short && resources_.role == Role::server);
  // The queues for claims see all that can end a wait. The kernel's limit and our own calls do not
  // go through them, so those shortages are also tried again by the clock.
  // So is an offer of room, which may go ahead of those queues.
  needs_retry_ = requester_.owes_room() ||
                 (starved_ && may_join && !resources_.call_quota.waiter.has_shortage() &&
                  !resources_.request_quota.waiter.has_shortage());
  for (memory::WaitQueue::Waiter* waiter : waiters) {
    waiter->update(may_join, waker_);
  }
}

bool Connection::keep_time(Time now) {
  if (trim_at_ <= now) {
    resources_.bulk.trim();
    resources_.sends.trim();
    trim_at_ = never;
  }
  const bool retries = retry_at_ <= now;
  if (retries) {
    retry_at_ = never;
    resources_.registrar.allow_overtaking();
  }
  return (state() == State::established && watchdog_.keep_time(now)) || retries;
}

Time Connection::next_due(Time now) {
  // Idle bulk memory is kept for at least this long.
  constexpr Duration trim_interval = 1s;
  constexpr Duration retry_interval = 500ms;
  if (needs_timer()) {
    trim_at_ = now + trim_interval;
  }
  retry_at_ = starved_ && needs_retry_ ? std::min(retry_at_, now + retry_interval) : never;
  const Time tick = state() == State::established ? watchdog_.next_due(now) : never;
  return std::min({tick, trim_at_, retry_at_});
}

bool Connection::is_steady() const {
  const memory::BulkPool& bulk = resources_.bulk;
  const bool has_nothing_to_trim =
      bulk.in_use() == 0 && !bulk.keeps_any() && !resources_.sends.pool().has_grown();
  return state() == State::established && !has_output() && responder_.is_serving() &&
         !requester_.is_revoking() && !responder_.oldest_transfer() && !responder_.has_kept() &&
         watchdog_.is_ready() && (trim_at_ != never || has_nothing_to_trim) &&
         resources_.refusals.empty();
}

bool Connection::in_use() const {
  return responder_.requests_held() + resources_.bulk.in_use() != 0;
}

bool Connection::is_drained() const {
  return state() != State::established ||
         (!responder_.owes_replies() && resources_.sends.is_flushed() &&
          !resources_.endpoint->has_unsent());
}

void Connection::count_pools(Counters& counters) const {
  counters.receive_buffer_gets = resources_.receives.pool().gets();
  counters.receive_buffer_puts = resources_.receives.pool().puts();
  counters.pool_busy_bytes = resources_.bulk.busy_bytes();
  counters.pool_bytes = resources_.bulk.busy_bytes() + resources_.bulk.idle_bytes();
}

Counters Connection::counters() const {
  Counters counters = stats::own_counters(resources_.entry.record());
  count_pools(counters);
  return counters;
}

void Connection::update_figures() {
  Counters pools;
  count_pools(pools);
  stats::ConnectionRecord& record = resources_.entry.record();
  for (const Counter each : {&Counters::receive_buffer_gets, &Counters::receive_buffer_puts,
                             &Counters::pool_busy_bytes, &Counters::pool_bytes}) {
    record.counters.*each = record.earlier.*each + pools.*each;
  }
  record.is_short_of_memory = starved_ ? 1 : 0;
  resources_.credits.update_figures(record.counters);
}

}  // namespace rpcrdma::protocol
