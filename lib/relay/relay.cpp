#include "relay/relay.hpp"

#include <fmt/format.h>
#include <linux/sockios.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "relay/descriptor_limit.hpp"

namespace rpcrdma::relay {
namespace {

using namespace std::chrono_literals;

/// For a TCP client to see the end of the stream: closing on unread calls would reset it.
constexpr Duration linger_for_client = 1s;
/// While the server is down, this keeps a client from reconnecting as fast as it can.
constexpr Duration linger_for_server = 1s;
/// How long after its connection has ended a stream takes RPCSEC_GSS resends.
constexpr Duration redirect_window = 2min;

wire::MessageType type_of(const Record& record) {
  const std::uint32_t type =
      record.size >= 2 * word_size ? load<std::uint32_t>(record.bytes(), word_size) : UINT32_MAX;
  if (type > raw(wire::MessageType::reply) || record.size % word_size != 0) {
    throw Failure(Errc::protocol_violation, "the stream has a record that is no RPC message");
  }
  return wire::MessageType{type};
}

}  // namespace

Relay::Relay(Worker& worker, Role role, const Address& peer, const Origin& origin,
             std::unique_ptr<Stream> stream)
    : Task(worker),
      role_(role),
      peer_(peer),
      stream_(std::move(stream)),
      is_open_(role == Role::client),
      bypass_(stream_->bypass()),
      account_(worker.shared().buffers, waker()),
      // The reply to a callback goes inline, so it never waits for memory that calls hold.
      reader_(std::in_place, options().max_message, std::max(options().inline_size, 4 * kib),
              account_),
      requests_(*this, origin),
      calls_(*this) {}

rpcrdma_handlers Relay::handlers() {
  return {
      .connected = nullptr,
      .disconnected =
          [](void* relay, rpcrdma_connection* /*connection*/,
             const rpcrdma_error* /*why*/) noexcept {
            static_cast<Relay*>(relay)->lose_connection();  // the library has logged why
          },
      .request =
          [](void* relay, rpcrdma_request* request) noexcept {
            static_cast<Relay*>(relay)->on_request(request);
          },
      .context = nullptr,
  };
}

void Relay::serve(Worker& worker, rpcrdma_connection* accepted, std::unique_ptr<Stream> server,
                  Slots::Slot slot) {
  const rpcrdma_info& info = *ops().info(accepted);
  auto owner = std::make_unique<Relay>(worker, Role::server, Address(info.peer), Origin(info),
                                       std::move(server));
  Relay& relay = *owner;
  worker.adopt(std::move(owner));
  relay.slot_ = std::move(slot);
  relay.connection_ = accepted;
  ops().set_context(accepted, &relay);
}

void Relay::dial(Worker& worker, std::unique_ptr<Stream> client, const Address& peer,
                 const std::string& address, const std::string& options) {
  auto owner = std::make_unique<Relay>(worker, Role::client, peer, Origin(), std::move(client));
  Relay& relay = *owner;
  worker.adopt(std::move(owner));
  relay.check_client();  // another thread may have admitted it under an older list
  if (relay.phase_ == Phase::over) {
    return;
  }
  try {
    rpcrdma_handlers own = handlers();
    own.context = &relay;
    relay.watch(std::array{relay.stream_->socket()});
    check(ops().connect, worker.loop(), address.c_str(), options.c_str(), &own, &relay.connection_);
  } catch (const std::exception&) {
    relay.lose_stream(current_error(), LogLevel::error);
  }
}

void Relay::log(LogLevel level, std::string_view text) const noexcept {
  worker().log(level, peer_, text);
}

void Relay::on_request(rpcrdma_request* request) noexcept {
  try {
    requests_.add(request);
    run_soon();
  } catch (const std::bad_alloc&) {
    hang_up(current_error());
    ops().drop(request);
  }
}

void Relay::signalled(int /*socket*/, std::uint32_t events) {
  readable_ |= has_hung_up() || (events & EPOLLIN) != 0;
  writable_ |= has_hung_up() || (events & EPOLLOUT) != 0;
  // A client that only stops sending still gets its replies. This one has left, so its connection
  // ends before the library can send any more of its calls.
  if (role_ == Role::client && (events & EPOLLERR) != 0) {
    has_client_left_ = true;
    close_connection();
  }
}

void Relay::run() {
  try {
    if (has_client_left_) {
      end();
    }
    if (phase_ <= Phase::finishing) {
      advance_requests();
      if (!is_open_ && requests_.awaits_stream()) {
        open();
      }
      if (is_open_ && bypass_ != nullptr) {
        bypass_->flush(worker().now(), writer_.begun() == nullptr);
      }
      read();
    }
    finish_ending();
    write();
    check_deadlines();
  } catch (const std::exception&) {
    on_failure(current_error());
  }
}

void Relay::advance_requests() {
  try {
    requests_.advance();
  } catch (const std::bad_alloc&) {
    requests_.refuse_redirects();
    hang_up(current_error());
  }
}

void Relay::open() {
  unwatch();  // the stream may close its socket, and open another with the same number
  const bool is_open = stream_->open(waker());
  watch(std::array{stream_->socket()});
  is_open_ = is_open;
}

// Writing to the stream and reading from it.

void Relay::write() {
  // An edge comes only when a third of the socket's buffer is free, so a slow reader makes none.
  if (!is_open_ || writer_.empty() || !(writable_ || worker().now() >= write_by_)) {
    return;
  }
  const RecordWriter::Output output = writer_.write(stream_->socket());
  writable_ = output == RecordWriter::Output::taken;
  if (output != RecordWriter::Output::refused && !is_memory_awaited()) {
    write_by_ = never;
  }
  const bool had_room = calls_.has_room();
  bool has_written = false;
  while (Outgoing* message = writer_.take_written()) {
    give_back(*message, true);
    has_written = true;
    write_by_ = never;
  }
  if ((writable_ && !writer_.empty()) ||
      (has_written && (!had_room || phase_ == Phase::finishing))) {
    run_soon();
  }
}

void Relay::give_back(Outgoing& message, bool is_written) {
  if (message.type == wire::MessageType::reply) {
    calls_.on_written(message);
  } else if (is_written) {
    requests_.on_written(message);
  } else {
    requests_.on_abandoned(message);
  }
}

void Relay::read() {
  calls_.advance();
  if (!is_open_ || !reader_ || !pass_on_records() || !readable_) {
    return;
  }
  const RecordReader::Input input = reader_->fill(stream_->socket());
  // First, so that no callback overtakes a reply that came by the bypass.
  if (bypass_ != nullptr) {
    requests_.take_from_bypass();
  }
  if (input == RecordReader::Input::ended) {
    on_end_of_stream();
    return;
  }
  // The end of the stream may lie behind what was read, and makes no new edge.
  readable_ = input == RecordReader::Input::more || has_hung_up();
  if (!worker().shared().buffers.has_waiters()) {
    read_by_ = never;
  }
  if (pass_on_records() && readable_) {
    run_soon();
  }
}

/// False if a record has to wait. Nothing more is then read, so its sender waits too.
bool Relay::pass_on_records() {
  while (Record* record = reader_->peek(connection_)) {
    if (type_of(*record) == wire::MessageType::reply) {
      requests_.on_reply(reader_->take());
    } else if (!pass_on_call(*record)) {
      return false;
    }
    read_by_ = never;
  }
  return !account_.is_waiting();
}

bool Relay::pass_on_call(Record& record) {
  if (phase_ == Phase::finishing && (role_ == Role::client || !calls_.has_room())) {
    account_.stop_waiting();
    reader_->take();  // its sender sees the stream end without a reply
    return true;
  }
  // The calls in progress may depend on a reply that lies behind this call.
  if (!calls_.has_room() && !requests_.awaits_stream()) {
    account_.stop_waiting();
    return false;
  }
  if (!account_.raise(record.charge, CallsToRdma::cost_of(record))) {
    return false;
  }
  calls_.add(reader_->take());
  return true;
}

// Deadlines and endings.

void Relay::check_deadlines() {
  const Time now = worker().now();
  if (now >= end_at_) {
    end();
  }
  if (phase_ >= Phase::lingering) {
    schedule(end_at_);
    return;
  }
  if (connection_ != nullptr && now >= requests_.first_deadline()) {
    ++worker().closed_totals().counters.timeouts;
    hang_up(requests_.timeout_error());
  }
  // Without a connection, each call that the server has still gets all of its time.
  const Time reply_by =
      connection_ != nullptr ? requests_.first_deadline() : requests_.last_deadline();
  if (now >= reply_by) {
    end();
    return;
  }
  schedule(std::min({is_open_ ? never : stream_->retry_at(), reply_by, check_for_stall(),
                     idle_until_ > now ? idle_until_ : never}));
}

/// While it is, only a whole record counts as progress. A client's replies hold the library's
/// memory.
bool Relay::is_memory_awaited() const {
  return worker().shared().buffers.has_waiters() ||
         (role_ == Role::client && ops().is_memory_awaited(worker().loop()) != 0);
}

/// Returns when the stream will have stood still for too long. Throws Failure once it has.
Time Relay::check_for_stall() {
  // A server may be slow to read for as long as it may be slow to reply.
  const bool is_client = role_ == Role::client;
  const Time now = worker().now();
  const Time limit = now + (is_client ? options().stall_timeout : options().reply_timeout);
  // A wait for memory is no stall, unless the reply that would free memory may be stuck behind it.
  const bool should_read =
      account_.is_waiting() ? requests_.awaits_stream() : reader_ && reader_->is_amid_record();
  read_by_ = should_read ? std::min(read_by_, limit) : never;
  write_by_ = writer_.empty() ? never : std::min(write_by_, limit);
  if (now >= read_by_ && account_.is_waiting()) {
    throw Failure(Errc::timed_out,
                  "a reply is due behind more records than `process_memory` has room for");
  }
  if (now >= std::min(read_by_, write_by_)) {
    const char* timeout = is_client ? "stall_timeout" : "reply_timeout";
    throw Failure(
        Errc::timed_out,
        is_memory_awaited()
            ? fmt::format("a record took all of `{}`, and others wait for `process_memory`",
                          timeout)
            : fmt::format("the stream stood still amid a record for all of `{}`", timeout));
  }
  return std::min(read_by_, write_by_);
}

void Relay::finish_ending() {
  if (has_server_left_ && phase_ != Phase::over) {
    end_after_server();
    return;
  }
  // A client that has stopped sending answers no callback, which its calls may be waiting for.
  if (phase_ == Phase::finishing && !reader_) {
    requests_.drop_awaited();
  }
  if (phase_ == Phase::finishing && role_ == Role::client && calls_.is_idle()) {
    close_connection();
    linger(linger_for_client);
  } else if (phase_ == Phase::finishing && role_ == Role::server && !is_needed_for_resends()) {
    // The client was told that its batched calls have been passed on, so the server gets to read
    // them. Closing the stream now would discard what is still in the socket.
    if (requests_.has_batched()) {
      delivers_after_close_ = stream_->deliver_after_close();
      linger(options().reply_timeout);
    } else {
      end();
    }
  }
  if (phase_ == Phase::lingering && stream_) {
    std::array<std::byte, 16 * kib> discarded;  // NOLINT(*-member-init)
    const ssize_t size = ::recv(stream_->socket(), discarded.data(), discarded.size(), 0);
    if (size > 0) {
      run_soon();
    } else if (size == 0 || errno != EAGAIN) {
      end_after_server();
    }
  }
}

/// For a server's stream whose connection has ended.
bool Relay::is_needed_for_resends() {
  if (requests_.awaits_stream() || requests_.awaits_redirects()) {
    return true;
  }
  if (!requests_.takes_redirects() || worker().now() >= idle_until_) {
    return false;
  }
  if (!idle_slot_) {
    SharedState& shared = worker().shared();
    idle_slot_ = shared.idle_streams.take(1, shared.max_idle_streams);
  }
  if (!idle_slot_) {
    log(LogLevel::error, fmt::format("the stream is not kept for RPCSEC_GSS resends: {} others "
                                     "are, which is the most",
                                     worker().shared().max_idle_streams));
  }
  return idle_slot_ != nullptr;
}

/// For a stream that its server has closed, as Ganesha 6 does without waiting for its calls.
void Relay::end_after_server() {
  if (bypass_ != nullptr && requests_.awaits_stream()) {
    const bool has_more = bypass_->is_running_calls();  // first, so that no reply is missed
    requests_.take_from_bypass();
    if (has_more && requests_.awaits_stream()) {
      return;
    }
  }
  end();
}

/// Ends our half of the stream, and gives the other end that long to end its own.
void Relay::linger(Duration time) {
  close_reader();
  close_writer();
  requests_.end();
  ::shutdown(stream_->socket(), SHUT_WR);
  phase_ = Phase::lingering;
  end_at_ = worker().now() + time;
}

void Relay::drain() {
  // An accepted connection is drained by its listener.
  if (role_ == Role::client) {
    phase_ = std::max(phase_, Phase::finishing);
  }
  requests_.refuse_redirects();
}

void Relay::check_client() {
  if (role_ == Role::client && phase_ != Phase::over && !worker().admits(peer_)) {
    log(LogLevel::error, "hanging up: the peer is outside the new `allow`");
    end();
    run_soon();
  }
}

void Relay::on_end_of_stream() {
  if (role_ == Role::client) {
    close_reader();
    phase_ = Phase::finishing;
  } else {
    lose_stream({Errc::connection_lost, "the server closed the stream"},
                requests_.awaits_stream() ? LogLevel::error : LogLevel::info);
  }
}

void Relay::log_hang_up(const Error& why, LogLevel level) const noexcept {
  log(level, Error::with_text(why.code, [&why] { return "hanging up: " + with_remedy(why); }).text);
}

void Relay::on_failure(const Error& why) noexcept {
  // Ending the stream would unlock the XIDs of calls that the server is still running.
  const bool server_has_calls = role_ == Role::server && requests_.awaits_stream();
  if (!server_has_calls || !is_open_ || has_hung_up()) {
    lose_stream(why, has_hung_up() && !server_has_calls ? LogLevel::info : LogLevel::error);
  } else if (connection_ != nullptr) {
    hang_up(why);  // the stream gets another try, which needs nothing of the connection
  } else {
    wait_out_calls(why);
  }
}

/// Without its replies, the server's calls are over only when they are overdue, or it hangs up.
void Relay::wait_out_calls(const Error& why) noexcept {
  log(LogLevel::error, Error::with_text(why.code, [&why] {
                         return "resends have to wait for `reply_timeout`: " + why.text;
                       }).text);
  requests_.refuse_redirects();
  close_reader();
  close_writer();
  phase_ = Phase::lingering;
  end_at_ = requests_.awaits_stream() ? requests_.last_deadline() : worker().now();
  run_soon();
}

void Relay::lose_stream(const Error& why, LogLevel level) noexcept {
  log_hang_up(why, level);
  if (!is_open_ && connection_ != nullptr) {
    close_stream();
    phase_ = Phase::lingering;
    end_at_ = worker().now() + linger_for_server;
    schedule(end_at_);
  } else if (is_open_ && bypass_ != nullptr && !std::exchange(has_server_left_, true)) {
    // The calls keep their XIDs locked until they have ended, and their replies are kept.
    lose_connection();
    requests_.refuse_redirects();
    close_reader();
    close_writer();
  } else {
    end();
  }
}

void Relay::hang_up(const Error& why) noexcept {
  if (connection_ != nullptr) {
    log_hang_up(why, LogLevel::error);
    lose_connection();
  }
}

/// Calls that have not reached the stream must not do so now. Their sender will resend them, and a
/// late WRITE could undo a newer one. One that has been begun is written to its end, under the lock
/// on its XID, because the stream could carry nothing else otherwise.
void Relay::lose_connection() noexcept {
  close_connection();
  phase_ = std::max(phase_, Phase::finishing);
  idle_until_ = worker().now() + redirect_window;
  if (role_ == Role::client) {
    close_reader();
  }
  requests_.stop();
  run_soon();
}

void Relay::log_undelivered() const noexcept {
  if (role_ == Role::client || !requests_.has_batched() ||
      (delivers_after_close_ && !has_hung_up())) {
    return;
  }
  // TCP counts the end of the stream as one byte.
  if (int queued = 0; ::ioctl(stream_->socket(), SIOCOUTQ, &queued) == 0 && queued > 1) {
    log(LogLevel::error,
        "batched calls may be lost: the stream ends before the server has taken all of it");
  }
}

void Relay::close_reader() {
  account_.stop_waiting();
  reader_.reset();
}

void Relay::close_writer() {
  while (Outgoing* message = writer_.abandon()) {
    give_back(*message, false);
  }
}

void Relay::close_stream() {
  close_reader();
  bypass_ = nullptr;
  if (stream_) {
    log_undelivered();
    unwatch();
    stream_.reset();
  }
}

void Relay::close_connection() {
  if (connection_ != nullptr) {
    const Totals own(connection_);
    worker().closed_totals().add(own);
    if (options().log == LogLevel::debug) {
      log(LogLevel::debug,
          Error::with_text({}, [&own] { return "counters: " + own.to_json(); }).text);
    }
    calls_.cancel_all();
    ops().close(std::exchange(connection_, nullptr));
  }
}

void Relay::end() {
  // The stream first, so that it passes on no call whose XID has been unlocked.
  close_stream();
  // Then the connection. Replies that it has been given still leave, but no RDMA_ERROR does.
  close_connection();
  close_writer();
  requests_.end();
  slot_.reset();
  idle_slot_.reset();
  phase_ = Phase::over;
  end_at_ = never;
}

bool Relay::can_be_freed() const {
  return phase_ == Phase::over && calls_.is_idle() && requests_.is_idle();
}

}  // namespace rpcrdma::relay
