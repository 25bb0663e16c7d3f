#include "runtime/link.hpp"

#include <fmt/core.h>

#include "base/log.hpp"
#include "base/trace.hpp"
#include "runtime/trunk.hpp"

namespace rpcrdma::runtime {
namespace {

using namespace std::chrono_literals;

constexpr Duration unwatched_after = 1ms;
/// Also how long a device gets for the last Sends, whose completions nobody has asked for.
constexpr Duration drain_interval = 20ms;
constexpr Duration silence_interval = 100ms;
constexpr Duration first_nudge = 50ms;
constexpr Duration last_nudge = 4s;

memory::Block take_buffer(rpcrdma_buffer* buffer) {
  return memory::Block(static_cast<memory::BulkPool::Memory*>(buffer));
}

void publish(protocol::Call& call) {
  rpcrdma_reply& view = call;
  const auto pieces = call.reply.pieces();
  std::ranges::transform(pieces, call.piece_list.begin(), to_iovec);
  view = {.error = -raw(call.failure.code),
          .error_text = call.failure ? call.failure.text.c_str() : "",
          .pieces = call.piece_list.data(),
          .count = pieces.size(),
          .size = call.reply.size(),
          .results = call.results_offset,
          .bulk = to_iovec(call.first_item)};
}

void publish(protocol::Request& request, Link& link) {
  rpcrdma_request& view = request;
  view = {.connection = &link,
          .data = request.message.data(),
          .size = request.message.size(),
          .arguments = request.arguments_offset,
          .xid = raw(request.rpc.xid),
          .program = request.rpc.program,
          .version = request.rpc.version,
          .procedure = request.rpc.procedure,
          .flags = request.no_reply ? RPCRDMA_NO_REPLY : 0};
}

}  // namespace

void gather(const rpcrdma_message& message, Gather& out) {
  out.clear();
  for (const iovec& piece : std::span(message.pieces, message.count)) {
    out.append(to_bytes(piece));
  }
}

void fill(rpcrdma_error* out, const Error& error) {
  if (out != nullptr) {
    const std::span text(out->text);
    out->code = -raw(error.code);
    text[error.text.copy(text.data(), text.size() - 1)] = '\0';
  }
}

Link::Link(Loop& loop, const Options& options, const rpcrdma_handlers& handlers,
           std::string_view address)
    : loop_(loop),
      handlers_(handlers),
      dialer_(std::in_place, address, options),
      connection_(Role::client, options, loop.environment(), &waker_) {
  info_.fabric = dialer_->fabric_name();
  attach(dialer_->dial());
}

Link::Link(Loop& loop, const Options& options, const rpcrdma_handlers& handlers,
           Rota::Arrival accepted)
    : loop_(loop),
      handlers_(handlers),
      place_(std::move(accepted.place)),
      connection_(Role::server, options, loop.environment(), &waker_) {
  info_.fabric = accepted.endpoint->properties().fabric;
  attach(std::move(accepted.endpoint));
}

Link::Link(Loop& loop, Link& first)
    : loop_(loop),
      handlers_{},
      handle_(&first),
      dialer_(first.dialer_),
      connection_(Role::client, first.connection_.channel().options, loop.environment(), &waker_) {
  info_.fabric = first.info_.fabric;
  info_.peer = first.info_.peer;
}

Link::~Link() {
  loop_.unwatch(*this);
}

void Link::widen() {
  trunk_ = std::make_unique<Trunk>(*this);
  for (std::uint32_t count = 1; count < connection_.channel().options.nconnect; ++count) {
    auto link = std::make_unique<Link>(loop_, *this);
    link->is_wanted_ = true;
    Link& added = *link;
    loop_.adopt(std::move(link));
    trunk_->add(added);
  }
}

void Link::want_connection() {
  if (!is_wanted_ && has_ended()) {
    is_wanted_ = true;
    touch();
  }
}

Counters Link::counters() {
  Counters sum = connection_.counters();
  if (trunk_) {
    trunk_->for_others([&sum](Link& link) {
      const Counters more = link.connection_.counters();
      for (const auto& [name, counter] : counter_names) {
        sum.*counter += more.*counter;
      }
    });
  }
  return sum;
}

void Link::attach(std::unique_ptr<fabric::Endpoint> endpoint) {
  const Options& options = connection_.channel().options;
  info_.peer = endpoint->properties().peer.storage();
  connection_.attach(std::move(endpoint));
  connect_by_ = std::chrono::steady_clock::now() + options.connect_timeout;
  loop_.allow_spinning(std::chrono::microseconds(options.spin_us));
}

void Link::dial(Time now) {
  try {
    attach(dialer_->dial());
  } catch (const std::exception&) {
    on_dial_failed(current_error(), now);
  }
}

/// A first connection gets one attempt, so that a wrong address shows at once.
void Link::on_dial_failed(const Error& why, Time now) {
  protocol::Requester& requester = connection_.requester();
  if (requester.has_waiting() && info_.generation != 0 && now < give_up_at_) {
    log(LogLevel::debug, why.text);
    requester.set_obstacle(why);
    redial_at_ = std::min(now + backoff_.next(), give_up_at_);
    return;
  }
  give_up_at_ = never;
  redial_at_ = handle_->trunk_ ? now + backoff_.next() : never;
  requester.fail_waiting(why);
  report(why);
}

[[gnu::cold, gnu::noinline]] bool Link::redial(Time now) {
  const bool has_calls = connection_.requester().has_waiting();
  give_up_at_ = has_calls ? give_up_at_ : never;
  if (redial_at_ != never && redial_at_ > now) {
    return false;
  }
  redial_at_ = never;
  if (closed_ || !(std::exchange(is_wanted_, false) || has_calls)) {
    return false;
  }
  give_up_at_ = std::min(give_up_at_, now + connection_.channel().options.reconnect_timeout);
  dialer_.value().rewind();
  dial(now);
  return true;
}

void Link::log(LogLevel level, std::string_view text) noexcept {
  const Error subject = Error::with_text({}, [this] {
    return fmt::format("{} on {}", Address(info_.peer).to_string(), info_.fabric);
  });
  rpcrdma::log(connection_.channel().options, level, subject.text, text);
}

[[gnu::cold, gnu::noinline]] void Link::log_refusals() {
  for (const std::string& line : std::exchange(connection_.channel().refusals, {})) {
    log(LogLevel::error, line);
  }
}

const rpcrdma_info& Link::info() {
  info_.device = device_.c_str();
  info_.credits = up_ ? connection_.requester().window() : 0;
  if (trunk_) {
    trunk_->for_others([this](Link& link) {
      info_.credits += link.up_ ? link.connection_.requester().window() : 0;
    });
  }
  info_.max_message = static_cast<std::uint32_t>(connection_.channel().options.max_message);
  return info_;
}

[[gnu::cold, gnu::noinline]] void Link::follow_start_up(Time now) {
  if (const auto& endpoint = connection_.channel().endpoint) {
    loop_.watch(*this, endpoint->descriptors());
    if (connection_.was_established() && !closed_) {
      on_established(now);
    }
  }
}

void Link::on_established(Time now) {
  protocol::Channel& channel = connection_.channel();
  const fabric::Properties& fabric = channel.endpoint->properties();
  device_ = fabric.device;
  info_.local = fabric.local.storage();
  info_.send_threshold = static_cast<std::uint32_t>(channel.terms.send_threshold);
  info_.receive_threshold = static_cast<std::uint32_t>(channel.terms.receive_threshold);
  const bool client = channel.role == Role::client;
  constexpr auto header = static_cast<std::uint32_t>(wire::min_header_size);
  info_.callback_request_size = (client ? info_.receive_threshold : info_.send_threshold) - header;
  info_.callback_reply_size = (client ? info_.send_threshold : info_.receive_threshold) - header;
  info_.callback_slots = client ? channel.max_grant() : channel.max_wish();
  info_.remote_invalidation = channel.terms.remote_invalidation ? 1 : 0;
  info_.crc = fabric.crc ? 1 : 0;
  // All that can throw comes first: `disconnected` must not run unless `connected` has.
  log(LogLevel::info,
      fmt::format("connected{}{}; inline {} out, {} in", device_.empty() ? "" : " through ",
                  device_, info_.send_threshold, info_.receive_threshold));
  if (dialer_ && handle_ == this && !trunk_ && channel.options.nconnect > 1) {
    widen();
  }
  channel.counters.reconnects = info_.generation++;
  // Polling a device takes no system call, but arming it does.
  patience_ = fabric.registers ? 256 : 0;
  up_ = true;
  connect_by_ = never;
  up_since_ = now;
  RPCRDMA_TRACE(connected, &channel, info_.fabric, info_.generation);
  nudge_after_ = first_nudge;
  nudge_at_ = dialer_ ? now + nudge_after_ : never;

  if (handlers_.connected != nullptr) {
    handlers_.connected(handlers_.context, this);
  }
}

[[gnu::cold, gnu::noinline]] bool Link::on_failed(Time now) {
  rely_on_edges(false);
  loop_.unwatch(*this);
  nudge_at_ = check_silence_at_ = never;
  // No call is resent or fails while its original may still reach the server.
  if (const protocol::Channel& channel = connection_.channel();
      channel.awaited_replies != 0 && !channel.endpoint->has_stopped_sending() && dialer_ &&
      !closed_) {
    check_silence_at_ = now + silence_interval;
    return false;
  }
  const Error why = connection_.detach();
  const bool was_up = std::exchange(up_, false);
  connect_by_ = check_drain_at_ = never;
  RPCRDMA_TRACE(disconnected, &connection_.channel(), raw(why.code), why.text.c_str());

  if (closed_) {
    connection_.requester().fail_waiting(Error(Errc::cancelled));
  } else if (was_up) {
    // A server that takes connections and hangs up is no better than one that takes none.
    const Counters& counters = connection_.channel().counters;
    if (std::exchange(replies_before_, counters.replies_received) != counters.replies_received ||
        now - up_since_ > Backoff::longest) {
      backoff_.reset();
      give_up_at_ = never;
    } else if (now >= give_up_at_) {
      give_up_at_ = never;
      connection_.requester().fail_waiting({Errc::connection_lost, why.text.c_str()});
    }
    redial_at_ = dialer_ ? now + backoff_.next() : never;
    report(why);
  } else if (!dialer_) {
    log(LogLevel::error, why.text);
  } else if (dialer_->has_more_after(why)) {
    log(LogLevel::debug, why.text);
    dial(now);
  } else {
    on_dial_failed(dialer_->explain(why), now);
  }
  return true;
}

void Link::report(const Error& why) {
  if (closed_) {
    return;
  }
  const bool is_routine = !dialer_ && why.code == Errc::connection_lost;
  log(is_routine ? LogLevel::info : LogLevel::error, why.text);
  if (handlers_.disconnected != nullptr) {
    rpcrdma_error error{};
    fill(&error, why);
    handlers_.disconnected(handlers_.context, this, &error);
  }
}

bool Link::deliver() {
  protocol::Requester& requester = connection_.requester();
  protocol::Responder& responder = connection_.responder();
  if (!requester.has_finished() && !responder.has_news()) {
    return false;
  }
  while (protocol::Request* request = responder.take_request()) {
    const rpcrdma_handlers& handlers = handle_->handlers_;
    if (closed_ || handlers.request == nullptr) {
      responder.drop(*request);
    } else {
      publish(*request, *handle_);
      request->owner = this;
      handlers.request(handlers.context, request);
    }
  }
  while (protocol::Request* request = responder.take_answered()) {
    request->done(request->context, -raw(request->outcome));
    responder.release(*request);
  }
  while (protocol::Call* call = requester.take_finished()) {
    publish(*call);
    call->done(call->context, call);
  }
  return true;
}

[[gnu::noinline]] void Link::keep_time(Time now) {
  dirty_ |= connection_.keep_time(now);
  if (connect_by_ <= now) {
    connection_.fail({Errc::timed_out,
                      "the peer stayed silent for all of `connect_timeout`; check "
                      "that it speaks RPC-over-RDMA on this port and fabric"});
  }
  if (check_drain_at_ <= now) {
    end_if_drained(now);
  }
  if (nudge_at_ <= now) {
    connection_.channel().endpoint->nudge();
    nudge_after_ *= 4;
    nudge_at_ = nudge_after_ < last_nudge ? now + nudge_after_ : never;
  }
}

/// Nobody polls a client that has nothing to do. If its server has left meanwhile, a call would go
/// into the dead connection, and could then not be told from one that has run.
bool Link::may_have_missed_loss() {
  return connection_.requester().has_waiting() && connection_.channel().awaited_replies == 0 &&
         dialer_ && std::chrono::steady_clock::now() - polled_at_ >= unwatched_after;
}

void Link::rely_on_edges(bool relies) {
  if (relies != relies_on_edges_) {
    relies_on_edges_ = relies;
    connection_.channel().endpoint->rely_on_edges(relies);
  }
}

[[gnu::noinline]] void Link::catch_up() {
  rely_on_edges(false);
  protocol::Channel& channel = connection_.channel();
  for (const int descriptor : channel.endpoint->descriptors()) {
    channel.endpoint->signalled(descriptor);
  }
  for (int pass = 0; pass < 4 && connection_.poll(); ++pass) {
  }
}

[[gnu::flatten, gnu::noinline]] void Link::flush() {
  try {
    dirty_ = false;
    if (up_) {
      if (may_have_missed_loss()) {
        catch_up();
      }
      connection_.flush();
    }
  } catch (const std::exception&) {
    connection_.fail(current_error());
  }
}

[[gnu::flatten]] bool Link::poll(Time now) {
  bool worked = true;
  try {
    if (dirty_ || connection_.waits_for_memory()) {
      flush();
    }
    rely_on_edges(up_ && loop_.edges_suffice_for(*this));
    if (Loop::has_hung_up(*this)) [[unlikely]] {
      connection_.on_hang_up();
    }
    worked = connection_.poll();
    polled_at_ = now;
    if (!up_) {
      follow_start_up(now);
    }
    if (next_due_ <= now) {
      keep_time(now);
    }
    worked |= deliver();
    if (dirty_ || (worked && connection_.has_output())) {
      flush();
    }
    if (!connection_.channel().refusals.empty()) [[unlikely]] {
      log_refusals();
    }
    if (connection_.state() == State::failed) {
      worked |=
          (check_silence_at_ == never || check_silence_at_ <= now || closed_) && on_failed(now);
    } else if (connection_.state() == State::detached) {
      worked |= redial(now);
    }
  } catch (const std::exception&) {
    connection_.fail(current_error());
  }
  if (handle_ != this && is_spent()) {
    sibling.unlink();
    std::exchange(handle_, this)->touch();
  }
  next_due_ = std::min(std::min(connection_.next_due(now), std::min(connect_by_, nudge_at_)),
                       std::min(std::min(redial_at_, check_drain_at_), check_silence_at_));
  loop_.schedule(*this, next_due_);
  return worked || connection_.requester().has_finished() || connection_.responder().has_news();
}

bool Link::arm() {
  fabric::Endpoint* endpoint = connection_.channel().endpoint.get();
  return endpoint == nullptr || check_silence_at_ != never || endpoint->arm();
}

void Link::signalled(int descriptor) {
  connection_.channel().endpoint->signalled(descriptor);
}

bool Link::is_spent() const {
  return (closed_ || !dialer_) && connection_.state() == State::detached && !connection_.in_use() &&
         !(trunk_ && trunk_->has_others());
}

void Link::drain() {
  const Time now = std::chrono::steady_clock::now();
  connection_.responder().stop_serving();
  drain_by_ = std::min(drain_by_, now + connection_.channel().options.drain_timeout);
  check_drain_at_ = std::min(check_drain_at_, now);
  touch();
}

void Link::end_if_drained(Time now) {
  const bool drained = connection_.is_drained();
  check_drain_at_ = now + drain_interval;
  if ((std::exchange(was_drained_, drained) && drained) || now >= drain_by_) {
    check_drain_at_ = never;
    connection_.fail({Errc::connection_lost,
                      drained ? "the server is shutting down"
                              : "the server is shutting down, and `drain_timeout` is over"});
  }
}

void Link::close() {
  if (dialer_ || !up_) {
    abort();
    return;
  }
  closed_ = true;
  connection_.requester().cancel_all();
  connection_.responder().disown_requests();
  drain();
}

void Link::abort() {
  if (trunk_) {
    trunk_->for_others([](Link& link) { link.cut(); });
  }
  cut();
}

void Link::cut() {
  flush();
  closed_ = true;
  const Error why(Errc::cancelled, "the connection was closed at this end");
  connection_.fail(why);
  connection_.requester().fail_waiting(why);
  touch();
}

rpcrdma_buffer* Link::buffer_get(std::size_t size) {
  protocol::Channel& channel = (trunk_ ? trunk_->least_loaded() : *this).connection_.channel();
  return size <= channel.options.max_message ? channel.bulk.get(size).release() : nullptr;
}

void Link::buffer_put(rpcrdma_buffer* buffer) {
  take_buffer(buffer).reset();
  touch();
  if (trunk_) {
    trunk_->for_others([](Link& link) { link.touch(); });
  }
}

memory::Block Link::take(const rpcrdma_message& message, Gather& out) {
  const memory::BulkPool& pool = connection_.channel().bulk;
  memory::Block block = take_buffer(message.buffer);
  gather(message, out);
  if (block && !pool.owns(block.get())) {
    move_into_own_pool(block, out);
  }
  return block;
}

/// The block is registered with another connection of the trunk, and must not outlive that.
[[gnu::noinline]] void Link::move_into_own_pool(memory::Block& block, Gather& message) {
  memory::Block own = connection_.channel().bulk.get(message.size());
  message.copy_to(own->bytes());
  message = Gather(own->bytes().first(message.size()));
  handle_->buffer_put(std::exchange(block, std::move(own)).release());
}

Error Link::call(const rpcrdma_call& arguments, rpcrdma_reply** handle) {
  return (trunk_ ? trunk_->link_for(arguments) : *this).submit(arguments, handle);
}

Error Link::submit(const rpcrdma_call& arguments, rpcrdma_reply** handle) {
  constexpr unsigned known_flags = RPCRDMA_IN_ORDER | RPCRDMA_NO_REPLY | RPCRDMA_COUNT_REPLY;
  constexpr std::uint64_t longest_timeout = std::uint64_t{1} << 62;
  memory::Block staged = take(arguments.message, gather_);
  if (arguments.done == nullptr || (arguments.flags & ~known_flags) != 0) {
    return {Errc::invalid_argument, "a call needs a `done` function, and only flags that exist"};
  }
  if (closed_ || (!dialer_ && !up_)) {
    touch();  // that buffer may have been all that kept this link
    return Error(Errc::not_connected);
  }
  protocol::Call& call = connection_.requester().draft();
  try {
    call.message.append(gather_);
  } catch (const std::bad_alloc&) {
    connection_.requester().release(call);
    throw;
  }
  call.staged = std::move(staged);
  call.result_buffer = to_bytes(arguments.result);
  call.max_reply = arguments.max_reply;
  call.in_order = (arguments.flags & RPCRDMA_IN_ORDER) != 0;
  call.no_reply = (arguments.flags & RPCRDMA_NO_REPLY) != 0;
  call.counts_reply = (arguments.flags & RPCRDMA_COUNT_REPLY) != 0;
  if (arguments.timeout_ns != 0 && arguments.timeout_ns < longest_timeout) {
    call.deadline = std::chrono::steady_clock::now() + Duration(arguments.timeout_ns);
  }
  call.owner = this;
  call.done = arguments.done;
  call.context = arguments.context;
  Error refusal = connection_.requester().submit(call);
  if (!refusal && handle != nullptr) {
    *handle = &call;
  }
  touch();
  return refusal;
}

void Link::cancel(protocol::Call& call) {
  connection_.requester().cancel(call);
  touch();
}

void Link::release(protocol::Call& call) {
  connection_.requester().release(call);
  // Only a poll frees this link, starts the timer for idle memory, or sends what waited for it.
  if (!up_ || closed_ || connection_.needs_timer() || connection_.waits_for_memory()) {
    touch();
  }
}

Errc Link::reply(protocol::Request& request, const rpcrdma_message& message,
                 void (*done)(void*, int), void* context) {
  request.done = done;
  request.context = context;
  Errc result{};
  try {
    memory::Block staged = take(message, gather_);
    result =
        connection_.responder().reply(request, gather_, std::move(staged),
                                      done != nullptr ? protocol::Lent::yes : protocol::Lent::no);
  } catch (const std::exception&) {
    const Error why = current_error();
    result = why.code;
    connection_.fail(why);
    connection_.responder().release(request);
  }
  touch();
  return result;
}

void Link::finish(protocol::Request& request) {
  connection_.responder().end_without_reply(request);
  touch();
}

void Link::drop(protocol::Request& request) {
  connection_.responder().drop(request);
  touch();
}

}  // namespace rpcrdma::runtime
