#include "relay/relay.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/epoll.h>

#include <algorithm>

#include "base/log.hpp"
#include "wire/rpc.hpp"

namespace rpcrdma::relay {
namespace {

using namespace std::chrono_literals;

/// For a TCP client to see the end of the stream: closing on unread calls would reset it.
constexpr Duration linger_for_client = 1s;
/// While the server is down, this keeps a client from reconnecting as fast as it can.
constexpr Duration linger_for_server = 1s;

Xid xid_of(const Record& record) {
  return Xid{load<std::uint32_t>(record.bytes())};
}

wire::MessageType type_of(const Record& record) {
  const std::uint32_t type =
      record.size >= 2 * word_size ? load<std::uint32_t>(record.bytes(), word_size) : UINT32_MAX;
  if (type > raw(wire::MessageType::reply) || record.size % word_size != 0) {
    throw Failure(Errc::protocol_violation, "the stream has a record that is no RPC message");
  }
  return wire::MessageType{type};
}

/// Whether the same call would fail again on a new connection.
bool is_lasting(Errc code) {
  return code == Errc::err_chunk || code == Errc::too_big || code == Errc::bad_reply;
}

}  // namespace

Relay::Relay(Worker& worker, Role role, const Address& peer, std::unique_ptr<Stream> stream)
    : worker_(worker),
      options_(worker.options()),
      role_(role),
      peer_(peer),
      stream_(std::move(stream)),
      shortcut_(stream_->shortcut()),
      reader_(std::in_place, options_.max_message) {}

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

void Relay::serve(Worker& worker, rpcrdma_connection* accepted, std::unique_ptr<Stream> server) {
  auto owner = std::make_unique<Relay>(worker, Role::server, Address(ops().info(accepted)->peer),
                                       std::move(server));
  Relay& relay = *owner;
  worker.adopt(std::move(owner));
  relay.connection_ = accepted;
  ops().set_context(accepted, &relay);
}

void Relay::dial(Worker& worker, std::unique_ptr<Stream> client, const Address& peer,
                 const std::string& address, const std::string& options) {
  auto owner = std::make_unique<Relay>(worker, Role::client, peer, std::move(client));
  Relay& relay = *owner;
  relay.phase_ = Phase::relaying;
  worker.adopt(std::move(owner));
  try {
    rpcrdma_handlers own = handlers();
    own.context = &relay;
    worker.watch(relay, relay.stream_->socket());
    check(ops().connect, worker.loop(), address.c_str(), options.c_str(), &own, &relay.connection_);
  } catch (const std::exception&) {
    relay.lose_stream(current_error());
  }
}

void Relay::log(LogLevel level, std::string_view text) const noexcept {
  try {
    rpcrdma::log(options_, level, peer_.to_string(), text);
  } catch (const std::bad_alloc&) {  // NOLINT(*-empty-catch): there is nobody left to tell
  }
}

void Relay::run(std::uint32_t events) {
  hung_up_ |= (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
  readable_ |= hung_up_ || (events & EPOLLIN) != 0;
  writable_ |= hung_up_ || (events & EPOLLOUT) != 0;
  try {
    // A client that only stops sending still gets its replies. This one has left.
    if (role_ == Role::client && (events & EPOLLERR) != 0) {
      end();
    }
    if (phase_ == Phase::opening && !requests_.empty()) {
      open();
    }
    if (phase_ == Phase::relaying || phase_ == Phase::finishing) {
      read();
      write();
    }
    wind_down();
    keep_time();
  } catch (const std::exception&) {
    const Error why = current_error();
    const bool is_routine = role_ == Role::client && hung_up_;
    lose_stream(why, is_routine ? LogLevel::info : LogLevel::error);
  }
}

void Relay::open() {
  open_by_ = std::min(open_by_, worker_.now() + options_.connect_timeout);
  const bool is_open = stream_->open(*requests_.front().request);
  worker_.watch(*this, stream_->socket());
  if (shortcut_ != nullptr) {
    worker_.watch(*this, shortcut_->descriptor());
  }
  // It may have been an earlier socket that failed.
  pollfd state{stream_->socket(), POLLRDHUP, 0};
  hung_up_ = hung_up_ && is_open && ::poll(&state, 1, 0) != 0;
  if (is_open) {
    phase_ = Phase::relaying;
    open_by_ = never;
  }
}

// From RDMA to the stream.

void Relay::on_request(rpcrdma_request* request) noexcept {
  try {
    const Bytes call(static_cast<const std::byte*>(request->data), request->size);
    std::unique_ptr<Loan> loan = shortcut_ != nullptr ? shortcut_->lend(call) : nullptr;
    Exchange& exchange = exchanges_.get();
    exchange.request = request;
    exchange.xid = Xid{request->xid};
    exchange.deadline = worker_.now() + options_.reply_timeout;
    exchange.piece = to_iovec(loan ? loan->note() : call);
    exchange.loan = std::move(loan);
    requests_.push_back(exchange);
    writer_.push(exchange, {&exchange.piece, 1});
    worker_.touch(*this);
  } catch (const std::bad_alloc&) {
    lose_connection();
    ops().drop(request);
  }
}

void Relay::on_reply(Exchange& exchange, rpcrdma_reply* reply) noexcept {
  const auto code = static_cast<Errc>(-reply->error);
  exchange.reply = reply;
  worker_.touch(*this);
  // The reply to the first call with an XID answers a client's retransmission too.
  if (!stream_ || code == Errc::duplicate_xid) {
    retire(exchange);
  } else if (code == Errc{}) {
    exchange.held += reply->size;
    held_ += reply->size;
    writer_.push(exchange, {reply->pieces, reply->count});
  } else if (is_lasting(code)) {
    refuse(exchange, reply->error_text);
  } else {
    if (connection_ != nullptr) {
      log(LogLevel::error, code == Errc::timed_out
                               ? "hanging up: no reply came over RDMA within `reply_timeout`"
                               : reply->error_text);
    }
    retire(exchange);
    lose_connection();
  }
}

/// Hanging up would have the caller resend for ever, so it gets SYSTEM_ERR.
void Relay::refuse(Exchange& exchange, std::string_view why) {
  constexpr std::uint32_t system_err = 5;
  log(LogLevel::error, why);
  store(exchange.refusal, 0, raw(exchange.xid));
  store(exchange.refusal, word_size, raw(wire::MessageType::reply));
  store(exchange.refusal, 5 * word_size, system_err);
  exchange.piece = to_iovec(exchange.refusal);
  writer_.push(exchange, {&exchange.piece, 1});
}

void Relay::write() {
  if (!stream_ || writer_.empty() || !writable_) {
    return;
  }
  const RecordWriter::Output output = writer_.write(stream_->socket());
  writable_ = output == RecordWriter::Output::taken;
  if (output != RecordWriter::Output::refused) {
    write_by_ = never;
  }
  const bool was_full = !takes_calls();
  while (auto* exchange = static_cast<Exchange*>(writer_.take_written())) {
    if (exchange->request == nullptr) {
      retire(*exchange);
      continue;
    }
    stream_->note(*exchange->request);
    if (exchange->early.buffer) {
      answer(*exchange, std::move(exchange->early));
    } else {
      awaited_.insert(*exchange);
    }
  }
  if ((writable_ && !writer_.empty()) || (was_full && takes_calls())) {
    worker_.touch(*this);
  }
}

void Relay::retire(Exchange& exchange) {
  if (rpcrdma_reply* reply = std::exchange(exchange.reply, nullptr)) {
    ops().release(reply);
  }
  --calls_;
  held_ -= exchange.held;
  exchanges_.put(exchange);
}

// From the stream to RDMA.

void Relay::read() {
  if (!reader_ || !pass_on_records() || !readable_) {
    return;
  }
  const RecordReader::Input input = reader_->fill(stream_->socket());
  if (input == RecordReader::Input::ended) {
    on_end_of_stream();
    return;
  }
  // The end of the stream may lie behind what was read, and makes no new edge.
  readable_ = input == RecordReader::Input::more || hung_up_;
  read_by_ = never;
  if (pass_on_records() && readable_) {
    worker_.touch(*this);
  }
}

/// False if a call has to wait. Nothing more is then read, so its sender waits too.
bool Relay::pass_on_records() {
  pass_on_parcels();  // first, so that no callback overtakes a reply
  while (const Record* record = reader_->next(connection_)) {
    if (type_of(*record) == wire::MessageType::reply) {
      pass_on_reply(reader_->take());
    } else if (takes_calls()) {
      pass_on_call(reader_->take());
    } else {
      return false;
    }
  }
  return true;
}

bool Relay::takes_calls() const {
  // As many may be queued as are in flight, and the library needs memory for its chunks too.
  return phase_ == Phase::relaying &&
         calls_ < std::size_t{2} * std::max(options_.credits, options_.callback_credits) &&
         held_ < options_.connection_memory / 2;
}

void Relay::pass_on_call(Record record) {
  Exchange& exchange = exchanges_.get();
  exchange.relay = this;
  exchange.xid = xid_of(record);
  exchange.held = record.size;
  ++calls_;
  held_ += record.size;

  const iovec piece = to_iovec(record.bytes());
  rpcrdma_call call{};
  call.message = {&piece, 1, record.buffer.release()};
  call.timeout_ns = static_cast<std::uint64_t>(options_.reply_timeout.count());
  call.done = [](void* context, rpcrdma_reply* reply) noexcept {
    auto& own = *static_cast<Exchange*>(context);
    own.relay->on_reply(own, reply);
  };
  call.context = &exchange;
  rpcrdma_error error;  // NOLINT(*-member-init): filled in if it is needed
  if (ops().call(connection_, &call, nullptr, &error) != 0) {
    retire(exchange);
    throw Failure(to_error(error));
  }
}

Relay::Exchange* Relay::take_awaited(Xid xid) {
  const auto found = awaited_.lower_bound(xid);
  if (found == awaited_.end() || found->xid != xid) {
    return nullptr;
  }
  found->by_xid.unlink();
  return &*found;
}

void Relay::pass_on_parcels() {
  while (auto parcel = shortcut_ != nullptr ? shortcut_->take_reply() : nullptr) {
    const std::span pieces = parcel->pieces();
    const auto discard = [](void* sent, int /*error*/) noexcept {
      std::default_delete<Parcel>()(static_cast<Parcel*>(sent));
    };
    Exchange* exchange = take_awaited(Xid{load<std::uint32_t>(to_bytes(pieces.front()))});
    if (exchange == nullptr) {
      ++worker_.past().counters["dropped_unknown_xid"];
    } else if (answer(*exchange, {pieces.data(), pieces.size(), nullptr}, discard, parcel.get())) {
      std::ignore = parcel.release();
    }
  }
}

void Relay::pass_on_reply(Record record) {
  const Xid xid = xid_of(record);
  if (Exchange* exchange = take_awaited(xid)) {
    answer(*exchange, std::move(record));
    return;
  }
  // A server may turn a call down after its header. The request has to last until it is written.
  auto* begun = static_cast<Exchange*>(writer_.begun());
  if (begun != nullptr && begun->request != nullptr && begun->xid == xid) {
    begun->early = std::move(record);
  } else {
    ++worker_.past().counters["dropped_unknown_xid"];
  }
}

void Relay::answer(Exchange& exchange, Record record) {
  const iovec piece = to_iovec(record.bytes());
  answer(exchange, {&piece, 1, record.buffer.release()}, nullptr, nullptr);
}

bool Relay::answer(Exchange& exchange, const rpcrdma_message& reply, void (*done)(void*, int),
                   void* context) {
  rpcrdma_request* request = std::exchange(exchange.request, nullptr);
  exchange.loan.reset();
  exchange.by_age.unlink();
  exchanges_.put(exchange);
  const int result = ops().reply(request, &reply, done, context);
  if (result == -raw(Errc::too_big)) {
    log(LogLevel::error,
        "answered ERR_CHUNK: a reply outgrew its call's chunks, or the call had a Write chunk for "
        "a program other than NFS");
  }
  return result == 0;
}

// Deadlines and endings.

void Relay::keep_time() {
  const Time now = worker_.now();
  if (now >= end_at_) {
    end();
  }
  if (phase_ >= Phase::lingering) {
    worker_.schedule(*this, end_at_);
    return;
  }
  // A server may be slow to read for as long as it may be slow to reply.
  const Duration patience = role_ == Role::client ? options_.stall_timeout : options_.reply_timeout;
  const bool amid_record = reader_ && reader_->is_amid_record();
  read_by_ = amid_record ? std::min(read_by_, now + patience) : never;
  write_by_ = writer_.empty() ? never : std::min(write_by_, now + patience);
  const Time reply_by = requests_.empty() ? never : requests_.front().deadline;

  if (now >= open_by_) {
    throw Failure(Errc::timed_out, "the server took no connection within `connect_timeout`");
  }
  if (now >= reply_by) {
    ++worker_.past().counters["timeouts"];
    const rpcrdma_request& request = *requests_.front().request;
    throw Failure(Errc::timed_out,
                  fmt::format("procedure {} of program {} got no reply within `reply_timeout`",
                              request.procedure, request.program));
  }
  if (now >= std::min(read_by_, write_by_)) {
    throw Failure(Errc::timed_out,
                  fmt::format("the stream stood still amid a record for all of `{}`",
                              role_ == Role::client ? "stall_timeout" : "reply_timeout"));
  }
  worker_.schedule(*this, std::min({open_by_, reply_by, read_by_, write_by_}));
}

void Relay::wind_down() {
  if (phase_ == Phase::finishing && calls_ == 0) {
    close_connection();
    ::shutdown(stream_->socket(), SHUT_WR);
    phase_ = Phase::lingering;
    end_at_ = worker_.now() + linger_for_client;
  }
  if (phase_ == Phase::lingering && stream_) {
    const ssize_t discarded = ::recv(stream_->socket(), nullptr, mib, MSG_TRUNC);
    if (discarded > 0) {
      worker_.touch(*this);
    } else if (discarded == 0 || errno != EAGAIN) {
      end();
    }
  }
}

void Relay::drain() {
  // An accepted connection is drained by its listener.
  if (role_ == Role::client && phase_ == Phase::relaying) {
    phase_ = Phase::finishing;
  }
}

void Relay::on_end_of_stream() {
  if (role_ == Role::client) {
    reader_.reset();
    phase_ = Phase::finishing;
  } else {
    lose_stream({Errc::connection_lost, "the server closed the stream"},
                requests_.empty() ? LogLevel::info : LogLevel::error);
  }
}

void Relay::lose_stream(const Error& why, LogLevel level) {
  log(level, "hanging up: " + why.text);
  if (phase_ == Phase::opening) {
    close_stream();
    phase_ = Phase::lingering;
    end_at_ = worker_.now() + linger_for_server;
    worker_.touch(*this);
  } else {
    end();
  }
}

void Relay::lose_connection() {
  // Calls that have not reached a server must not do so now. Their client will resend them, and a
  // late WRITE could undo a newer one.
  if (role_ == Role::server) {
    end();
  } else {
    close_connection();
    phase_ = std::max(phase_, Phase::finishing);
  }
  worker_.touch(*this);
}

void Relay::close_stream() {
  reader_.reset();
  if (shortcut_ != nullptr) {
    worker_.unwatch(std::exchange(shortcut_, nullptr)->descriptor());
  }
  if (stream_) {
    worker_.unwatch(stream_->socket());
    stream_.reset();
  }
}

void Relay::close_connection() {
  if (connection_ != nullptr) {
    worker_.past().add(connection_);
    reader_.reset();
    ops().close(std::exchange(connection_, nullptr));
  }
}

void Relay::end() {
  // The stream first: a client that sees us hang up may be back at once for its source port.
  close_stream();
  // Then the connection. Replies that it has been given still leave, but no RDMA_ERROR does.
  close_connection();
  while (auto* exchange = static_cast<Exchange*>(writer_.abandon())) {
    if (exchange->request == nullptr) {
      retire(*exchange);
    }
  }
  awaited_.clear();
  while (Exchange* exchange = take_front(requests_)) {
    exchange->early = {};
    exchange->loan.reset();
    ops().drop(exchange->request);
  }
  phase_ = Phase::over;
  end_at_ = never;
}

bool Relay::is_spent() const {
  return phase_ == Phase::over && calls_ == 0;
}

}  // namespace rpcrdma::relay
