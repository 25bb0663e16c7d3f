#include "capi/connection_handle.hpp"

#include <fmt/format.h>

#include "base/clock.hpp"
#include "base/permanent.hpp"

namespace rpcrdma::capi {
namespace {

/// A client that has not been polled for this long may have missed the end of its connection.
constexpr Duration unwatched_after = std::chrono::milliseconds(1);

/// A relay sets one of these for its listener, and the other for its clients.
bool is_of_relay(const Options& options) {
  return options.max_connections_by_nofile != 0 || options.extensions == Extensions::anonymous;
}

memory::Block take_buffer(rpcrdma_buffer* buffer) {
  return memory::Block(static_cast<memory::BulkPool::Memory*>(buffer));
}

void gather(const rpcrdma_message& message, Gather& out) {
  const std::span pieces(message.pieces, message.count);
  if (pieces.size() == 1) [[likely]] {
    out.assign(to_bytes(pieces.front()));
    return;
  }
  out.clear();
  for (const iovec& piece : pieces) {
    out.append(to_bytes(piece));
  }
}

void publish(protocol::Call& call) {
  rpcrdma_reply& view = call;
  const auto pieces = call.reply.pieces();
  call.piece_list.front() = to_iovec(call.reply.front());
  if (pieces.size() > 1) [[unlikely]] {
    std::ranges::transform(pieces, call.piece_list.begin(), to_iovec);
  }
  view = {.error = -raw(call.failure.code),
          .error_text = call.failure ? call.failure.text.c_str() : "",
          .pieces = call.piece_list.data(),
          .count = pieces.size(),
          .size = call.reply.size(),
          .results = call.results_offset,
          .bulk = to_iovec(call.first_item),
          .flags = call.has_run ? RPCRDMA_NO_REPLY : 0};
}

void publish(protocol::Request& request, rpcrdma_connection& connection) {
  rpcrdma_request& view = request;
  view = {.connection = &connection,
          .data = request.message.data(),
          .size = request.message.size(),
          .arguments = request.arguments_offset,
          .xid = raw(request.rpc.xid),
          .program = request.rpc.program,
          .version = request.rpc.version,
          .procedure = request.rpc.procedure,
          .flags = (request.wants_no_reply() ? RPCRDMA_NO_REPLY : 0) |
                   (request.overlaps() ? RPCRDMA_OVERLAPS : 0)};
}

static_assert(RPCRDMA_EXTENSION_OVERLAP == raw(wire::Features::overlap));

using PathCounterNames = std::array<std::string, 5>;

std::array<PathCounterNames, max_paths> path_counter_names() {
  std::array<PathCounterNames, max_paths> names;
  for (std::size_t path = 0; path < max_paths; ++path) {
    const auto name = [path](const char* what) { return fmt::format("path{}_{}", path, what); };
    names[path] = {name("up"), name("calls_sent"), name("replies_received"), name("bytes"),
                   name("reconnects")};
  }
  return names;
}

std::array<std::uint64_t, 5> path_counters(const transport::ManagedConnection& path) {
  const Counters own = path.counters();
  return {path.is_up() ? 1U : 0U, own.calls_sent, own.replies_received, own.bytes(),
          own.reconnects};
}

}  // namespace

void fill(rpcrdma_error* out, const Error& error) {
  if (out != nullptr) {
    const std::span text(out->text);
    out->code = -raw(error.code);
    text[error.text.copy(text.data(), text.size() - 1)] = '\0';
  }
}

ConnectionHandle::ConnectionHandle(LoopHandle& loop,
                                   std::unique_ptr<transport::Transport> transport,
                                   const rpcrdma_handlers& handlers)
    : loop_(loop),
      handlers_(handlers),
      sent_(loop.procedures_for(transport->options())),
      served_(loop.procedures_for(transport->options())),
      transport_(std::move(transport)) {
  for (transport::ManagedConnection* connection : transport_->connections()) {
    connection->set_driver(sources_.emplace_back(*this, *connection));
  }
  if (const Options& options = transport_->options(); options.stats && is_of_relay(options)) {
    loop.environment.registry->note_relay();
  }
  transport_->start(read_clock());
  loop.events.allow_spinning(transport_->options().spin_us);
}

std::size_t ConnectionHandle::counters(std::span<rpcrdma_counter> out) const {
  std::size_t count = 0;
  const auto add = [&](const char* name, std::uint64_t value) {
    if (count++ < out.size()) {
      out[count - 1] = {name, value};
    }
  };
  const Counters sum = transport_->counters();
  for (const auto& [name, counter] : counter_names) {
    add(name, sum.*counter);
  }
  const auto paths = transport_->connections();
  for (std::size_t path = 0; paths.size() > 1 && path < paths.size(); ++path) {
    const auto values = path_counters(*paths[path]);
    for (std::size_t i = 0; i < values.size(); ++i) {
      add(Permanent<path_counter_names>::get()[path][i].c_str(), values[i]);
    }
  }
  return count;
}

bool ConnectionHandle::forget_announced(std::uintptr_t address) {
  return std::ranges::all_of(transport_->connections(), [address](auto* each) {
    return each->connection().forget_announced(address);
  });
}

rpcrdma_buffer* ConnectionHandle::buffer_get(std::size_t size) {
  return size <= transport_->options().max_message
             ? transport_->next_connection().connection().pool().get(size).release()
             : nullptr;
}

void ConnectionHandle::buffer_put(rpcrdma_buffer* buffer) {
  take_buffer(buffer).reset();
  transport_->poll_all_soon();
}

void ConnectionHandle::call(const rpcrdma_call& arguments, rpcrdma_reply** handle) {
  constexpr unsigned known_flags =
      RPCRDMA_IN_ORDER | RPCRDMA_NO_REPLY | RPCRDMA_COUNT_REPLY | RPCRDMA_SHORT_REPLY;
  constexpr std::uint64_t longest_timeout = std::uint64_t{1} << 62;
  memory::Block staged = take_buffer(arguments.message.buffer);
  if (arguments.done == nullptr || (arguments.flags & ~known_flags) != 0) {
    throw Failure(Errc::invalid_argument,
                  "a call needs a `done` function, and only flags that exist");
  }
  protocol::Call& call = transport_->calls().draft();
  try {
    gather(arguments.message, call.message);
  } catch (const std::bad_alloc&) {
    transport_->calls().discard(call);
    throw;
  }
  if (staged) {
    call.staged = std::move(staged);
  }
  call.result_buffer = to_bytes(arguments.result);
  call.max_reply = arguments.max_reply;
  if (arguments.flags != 0) {
    call.in_order = (arguments.flags & RPCRDMA_IN_ORDER) != 0;
    call.no_reply = (arguments.flags & RPCRDMA_NO_REPLY) != 0;
    call.counts_reply = (arguments.flags & RPCRDMA_COUNT_REPLY) != 0;
    call.short_reply = (arguments.flags & RPCRDMA_SHORT_REPLY) != 0;
  }
  if (arguments.timeout_ns != 0 && arguments.timeout_ns < longest_timeout) {
    call.deadline = read_clock() + Duration(arguments.timeout_ns);
  }
  call.owner = this;
  call.done = arguments.done;
  call.context = arguments.context;
  sent_.begin(call.timing);
  transport_->submit(call);
  if (handle != nullptr) {
    *handle = &call;
  }
}

void ConnectionHandle::cancel(protocol::Call& call) {
  transport_->calls().cancel(call);
  loop_.events.end_sleep();  // the caller may be about to cancel the calls that wait, too
  transport_->poll_all_soon();
}

[[gnu::cold, gnu::noinline]] void ConnectionHandle::deliver_news() {
  if (const Error why = transport_->take_loss(); why && handlers_.disconnected != nullptr) {
    rpcrdma_error error{};
    fill(&error, why);
    handlers_.disconnected(handlers_.context, this, &error);
  }
  if (transport_->take_connect() && handlers_.connected != nullptr) {
    handlers_.connected(handlers_.context, this);
    transport::ManagedConnection& first = *transport_->connections().front();
    if (first.role() == Role::server && transport_->is_closed()) {
      first.connection().entry().turn_away(stats::Refusal::program);
    }
  }
}

ConnectionHandle::Source::Source(ConnectionHandle& handle, transport::ManagedConnection& connection)
    : loop::Source(handle.loop_.events), handle_(handle), managed_(connection) {}

void ConnectionHandle::Source::watch(const fabric::Endpoint& endpoint) {
  const fabric::Descriptors descriptors = endpoint.descriptors();
  loop::Source::watch({descriptors.data(), descriptors.size()});
  is_on_device_ = handle_.loop_.devices.adopt(*managed_.connection().endpoint(), *this);
  set_passive(is_on_device_);
  if (endpoint.properties().is_software) {
    handle_.loop_.events.yield_while_spinning();
  }
  is_watching_ = true;
}

void ConnectionHandle::Source::stop_watching() {
  relies_on_edges_ = is_watching_ = false;
  unwatch();
}

void ConnectionHandle::Source::signalled(int descriptor, std::uint32_t /*events*/) {
  managed_.connection().endpoint()->signalled(descriptor);
}

void ConnectionHandle::Source::rely_on_edges(bool relies) {
  if (relies != relies_on_edges_) {
    relies_on_edges_ = relies;
    managed_.connection().endpoint()->rely_on_edges(relies);
  }
}

bool ConnectionHandle::Source::is_unwatched(Time now) const {
  return now - polled_at_ >= unwatched_after;
}

[[gnu::noinline]] void ConnectionHandle::Source::catch_up() {
  rely_on_edges(false);
  fabric::Endpoint& endpoint = *managed_.connection().endpoint();
  for (const int descriptor : endpoint.descriptors()) {
    endpoint.signalled(descriptor);
  }
  managed_.catch_up();
}

[[gnu::flatten]] void ConnectionHandle::Source::flush() {
  if (managed_.may_have_missed_loss() && is_unwatched(read_clock())) {
    catch_up();
  }
  managed_.flush();
}

bool ConnectionHandle::Source::arm() {
  managed_.update_figures();
  handle_.sent_.update_figures();
  // A pass that has dialled is followed by one that watches the new endpoint.
  return (is_watching_ || !managed_.is_connecting()) && managed_.arm();
}

bool ConnectionHandle::Source::deliver() {
  transport::Transport& transport = *handle_.transport_;
  protocol::Responder& responder = managed_.connection().responder();
  bool any = transport.has_news();
  if (any) [[unlikely]] {
    handle_.deliver_news();
  }
  for (; protocol::Request* request = responder.take_request(); any = true) {
    const rpcrdma_handlers& handlers = handle_.handlers_;
    if (transport.is_closed() || handlers.request == nullptr) [[unlikely]] {
      responder.drop(*request);
    } else {
      publish(*request, handle_);
      request->owner = this;
      handle_.served_.begin(request->timing);
      handlers.request(handlers.context, request);
    }
  }
  for (; protocol::Request* request = responder.take_answered(); any = true) {
    request->done(request->context, -raw(request->outcome));
    responder.release(*request);
  }
  for (; protocol::Call* call = transport.calls().take_finished(); any = true) {
    publish(*call);
    handle_.sent_.end(*call);
    call->done(call->context, call);
  }
  return any;
}

[[gnu::flatten]] bool ConnectionHandle::Source::poll(Time now) {
  if (managed_.may_have_missed_loss() && is_unwatched(now)) [[unlikely]] {
    // On a device, the end of a connection always makes an edge, and the loop has just looked.
    is_on_device_ ? managed_.catch_up() : catch_up();
  }
  polled_at_ = now;
  if (edges_suffice() != relies_on_edges_) [[unlikely]] {
    rely_on_edges(managed_.is_up() && edges_suffice());
  }
  if (has_hung_up()) [[unlikely]] {
    managed_.connection().on_hang_up();
  }
  bool worked = managed_.poll(now);
  if (deliver()) {
    worked = true;
    // A handler may have taken long.
    if (managed_.may_have_missed_loss() && is_unwatched(read_clock())) [[unlikely]] {
      if (is_on_device_) {
        managed_.needs_flush();
        return true;  // the next pass looks once for all connections
      }
      catch_up();
    }
  }
  if (managed_.finish_steady_pass()) [[likely]] {
    schedule(managed_.next_due());
    return worked;
  }
  return review(now, worked);
}

[[gnu::noinline]] bool ConnectionHandle::Source::review(Time now, bool worked) {
  worked = managed_.review(now, worked);
  schedule(managed_.next_due());

  const transport::Transport& transport = *handle_.transport_;
  if (transport.has_news()) {
    handle_.deliver_news();
    worked = true;
  }
  if (transport.has_ended() && transport.can_be_freed()) {
    handle_.loop_.free_later(handle_);
  }
  return worked;
}

Errc ConnectionHandle::Source::reply(protocol::Request& request, const rpcrdma_message& message,
                                     void (*done)(void*, int), void* context) {
  protocol::Connection& connection = managed_.connection();
  request.done = done;
  request.context = context;
  Errc result{};
  try {
    memory::Block staged = take_buffer(message.buffer);
    gather(message, handle_.gather_);
    handle_.served_.end(request, handle_.gather_);
    result =
        connection.responder().reply(request, handle_.gather_, std::move(staged),
                                     done != nullptr ? protocol::Lent::yes : protocol::Lent::no);
  } catch (const std::exception&) {
    const Error why = current_error();
    result = why.code;
    connection.fail(why);
    connection.responder().release(request);
  }
  if (result != Errc{}) [[unlikely]] {
    handle_.served_.on_reply_failed();
  }
  managed_.needs_flush();
  touch();
  return result;
}

void ConnectionHandle::Source::finish(protocol::Request& request) {
  handle_.served_.end(request, {});
  managed_.connection().responder().end_without_reply(request);
  managed_.poll_soon();
}

void ConnectionHandle::Source::drop(protocol::Request& request) {
  handle_.served_.end_unanswered(request);
  managed_.connection().responder().drop(request);
  managed_.poll_soon();
}

rpcrdma_resend ConnectionHandle::Source::resend_kind(const protocol::Request& request) const {
  try {
    return handle_.loop_.environment.catalog.resend_kind(request.message);
  } catch (const std::bad_alloc&) {
    return RPCRDMA_RESEND_CACHED;  // safe for any call
  }
}

}  // namespace rpcrdma::capi
