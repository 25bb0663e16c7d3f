#include "fabric/iwarp/stream.hpp"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <algorithm>

namespace rpcrdma::fabric::iwarp {

class Stream::StagWindow final : public Window {
 public:
  explicit StagWindow(Stream& stream) : stream_(stream) {}
  ~StagWindow() override { stream_.revoke(buffer_); }

  Segment prepare(Bytes bytes) override {
    stream_.stags_.remove(buffer_);
    buffer_ = {};
    stream_.stags_.add(buffer_);
    return {buffer_.stag, to_length(bytes.size()), 0};
  }

  void bind(MutableBytes bytes, TaggedBuffer::Access access) {
    buffer_.bytes = bytes;
    buffer_.access = access;
  }

  bool invalidate_now() override {
    stream_.revoke(buffer_);
    return true;
  }
  void move_to(MutableBytes bytes) override {
    const Move move{std::exchange(buffer_.bytes, bytes), bytes};
    if (buffer_.access == TaggedBuffer::Access::read) {
      stream_.transmitter_.follow(buffer_.stag, move);
    } else if (stream_.receiver_.writes_to(buffer_.stag)) {
      stream_.receiver_.follow(move);
    }
  }
  [[nodiscard]] std::size_t bytes_moved() const override {
    return std::min(buffer_.moved, buffer_.reached);
  }

 private:
  Stream& stream_;
  TaggedBuffer buffer_;
};

Stream::Stream(Descriptor socket, Role role, const Address& peer, const Config& config)
    : socket_(std::move(socket)),
      role_(role),
      state_(role == Role::client ? State::connecting : State::awaiting_request) {
  socket_.set_option(IPPROTO_TCP, TCP_NODELAY, 1);
  if (config.keepalive != Duration{}) {
    constexpr int tries = 4;
    const auto pause = static_cast<int>(
        std::chrono::ceil<std::chrono::seconds>(config.keepalive / (tries + 1)).count());
    socket_.set_option(IPPROTO_TCP, TCP_KEEPIDLE, pause);
    socket_.set_option(IPPROTO_TCP, TCP_KEEPINTVL, pause);
    socket_.set_option(IPPROTO_TCP, TCP_KEEPCNT, tries);
    socket_.set_option(SOL_SOCKET, SO_KEEPALIVE, 1);
  }
  if (role == Role::server) {
    // Keep-alive sends nothing while bytes are unacknowledged.
    const auto limit = std::chrono::ceil<std::chrono::milliseconds>(config.ack_timeout);
    socket_.set_option(IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(limit.count()));
  } else {
    set_reset_on_close(true);  // the calls of a process that dies must not be delivered later
  }
  properties_.fabric = "iwarp";
  properties_.local = Address::of_socket(socket_.get()).unmapped();
  properties_.peer = peer.unmapped();
  properties_.send_depth = 256;
  properties_.receive_depth = config.receive_depth;
  properties_.registers = false;
  properties_.windows = true;
  properties_.sends_invalidate = true;
  properties_.counts_access = true;
  properties_.moves_windows = true;
  properties_.keeps_alive = true;
  properties_.crc = config.crc;
}

template <typename Step>
void Stream::guarded(Step step) {
  try {
    step();
  } catch (const Failure&) {
    on_failure();
  }
}

[[gnu::cold, gnu::noinline]] void Stream::on_failure() {
  try {
    try {
      throw;
    } catch (const Violation& violation) {
      error_ = violation.error();
      transmitter_.terminate(violation.terminate());
    }
  } catch (const Failure& failure) {
    if (!error_) {
      error_ = failure.error();
    }
  }
  stop();
}

[[gnu::cold, gnu::noinline]] void Stream::stop() {
  if (state_ != State::open || unacknowledged() == 0) {
    close();
    return;
  }
  state_ = State::failed;
  // After a graceful close the kernel would go on sending, and an old WRITE could land after its
  // resend and undo a newer one. This resets the connection, even while a child has the socket.
  const sockaddr nowhere{.sa_family = AF_UNSPEC, .sa_data = {}};
  std::ignore = ::connect(socket_.get(), &nowhere, sizeof nowhere);
}

[[gnu::cold, gnu::noinline]] void Stream::close() {
  if (state_ == State::failed || state_ == State::closed) {
    return;
  }
  if (role_ == Role::server && state_ == State::prepared) {
    reject();
  }
  state_ = State::failed;
  set_reset_on_close(false);
  // Closing a socket with unread bytes resets it, and could take our last words with it.
  ::shutdown(socket_.get(), SHUT_WR);
  ::recv(socket_.get(), nullptr, 16 * mib, MSG_DONTWAIT | MSG_TRUNC);
}

void Stream::set_reset_on_close(bool resets) const {
  const linger setting{.l_onoff = resets ? 1 : 0, .l_linger = 0};
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &setting, sizeof setting);
}

int Stream::unacknowledged() const {
  int bytes = 0;
  ::ioctl(socket_.get(), SIOCOUTQ, &bytes);
  return bytes;
}

bool Stream::is_connected() {
  pollfd query{socket_.get(), POLLOUT, 0};
  if (::poll(&query, 1, 0) <= 0) {
    return false;
  }
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) {
    throw Failure(Error(static_cast<Errc>(error)));
  }
  return true;
}

std::optional<StartFrame> Stream::read_start_frame(StartFrame::Kind kind) {
  // Not a byte more is read: FPDUs may follow.
  for (;;) {
    const std::size_t have = start_bytes_.size();
    const std::size_t need = StartFrame::measure(kind, start_bytes_);
    if (have == need) {
      return StartFrame::decode(kind, start_bytes_);
    }
    start_bytes_.resize(need);
    const ssize_t result = ::recv(socket_.get(), &start_bytes_[have], need - have, MSG_DONTWAIT);
    if (result < 0 && errno == EAGAIN) {
      start_bytes_.resize(have);
      return std::nullopt;
    }
    if (result <= 0) {
      throw Failure(Errc::rejected,
                    role_ == Role::server
                        ? "the peer left before the connection was set up"
                        : "the server hung up at once; see its log, and check that it speaks iWARP "
                          "on that port");
    }
    start_bytes_.resize(have + static_cast<std::size_t>(result));
  }
}

void Stream::write_start_frame(const StartFrame& frame) {
  // A new socket has room for it. If it has failed instead, the next read says so.
  const std::vector<std::byte> bytes = frame.encode();
  ::send(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void Stream::reject() noexcept {
  try {
    StartFrame reply = make_reply(request_, properties_.crc, {});
    reply.reject = true;
    write_start_frame(reply);
  } catch (const std::exception&) {  // NOLINT(*-empty-catch): the peer sees us hang up instead
  }
}

void Stream::start(Bytes private_data) {
  if (state_ != State::prepared) {
    return;
  }
  if (role_ == Role::client) {
    write_start_frame(make_request(properties_.crc, private_data));
    state_ = State::awaiting_reply;
    return;
  }
  const StartFrame reply = make_reply(request_, properties_.crc, private_data);
  write_start_frame(reply);
  open(request_, reply.crc);
  if (reply.enhanced && reply.enhanced->send_rtr) {
    placer_.expect_send_rtr();
  }
  state_ = State::accepted;
}

void Stream::accept_reply(const StartFrame& reply) {
  if (reply.reject) {
    throw Failure(Error(Errc::rejected));
  }
  if (reply.markers) {
    throw Failure(Errc::protocol_violation, "the server wants MPA markers, which we do not send");
  }
  open(reply, properties_.crc || reply.crc);
  if (reply.wants_too_many_reads()) {
    throw Violation(Cause::ird_too_small);
  }
  // RFC 6581, section 9.2. A server that has not taken up the mode waits for our first Send.
  if (reply.enhanced && reply.enhanced->peer_to_peer) {
    // Linux's cxgb4 names a Read whatever was offered, but sets its adapter up for the offer.
    if (!reply.enhanced->write_rtr && !reply.enhanced->read_rtr) {
      throw Violation(Cause::no_matching_rtr);
    }
    send_empty_write();
    has_fresh_rtr_ = true;
  }
}

void Stream::send_empty_write() {
  transmitter_.push(Operation::write, {}, Handle{1});  // some adapters refuse the STag 0 even here
  transmit();
}

void Stream::open(const StartFrame& peers, bool crc) {
  properties_.crc = crc;
  properties_.max_reads = peers.reads_allowed();
  properties_.peer_private_data = peers.private_data;
  transmitter_.open(crc);
  receiver_.open(crc);
}

[[gnu::cold, gnu::noinline]] std::optional<Event> Stream::advance_start_up() {
  if (state_ == State::connecting && is_connected()) {
    state_ = State::prepared;
    return Event::prepared;
  }
  if (state_ == State::awaiting_request) {
    if (auto request = read_start_frame(StartFrame::Kind::request)) {
      request_ = *std::move(request);
      properties_.peer_private_data = request_.private_data;
      state_ = State::prepared;
      if (request_.markers) {
        throw Failure(Errc::protocol_violation, "the peer wants MPA markers, which we do not send");
      }
      return Event::prepared;
    }
  }
  if (state_ == State::awaiting_reply) {
    if (const auto reply = read_start_frame(StartFrame::Kind::reply)) {
      accept_reply(*reply);
      state_ = State::accepted;
    }
  }
  if (state_ == State::accepted) {
    state_ = State::open;
    return Event::established;
  }
  return std::nullopt;
}

std::unique_ptr<Region> Stream::register_memory(MutableBytes /*bytes*/, Use /*use*/, Errc& why) {
  why = static_cast<Errc>(EOPNOTSUPP);  // see Properties::registers
  return nullptr;
}

std::unique_ptr<Window> Stream::create_window() {
  return std::make_unique<StagWindow>(*this);
}

void Stream::revoke(TaggedBuffer& buffer) {
  // Half an FPDU can be neither finished nor taken back.
  if (state_ == State::open && buffer.access != TaggedBuffer::Access::none &&
      (receiver_.writes_to(buffer.stag) || transmitter_.reads_from(buffer.stag))) {
    error_ = {Errc::connection_lost,
              "the connection was closed to take back memory that the peer was still using"};
    stop();
  }
  stags_.remove(buffer);
}

[[gnu::flatten]] void Stream::post(std::span<const Receive> receives) {
  for (const Receive& receive : receives) {
    placer_.post_receive(receive.buffer);
  }
}

[[gnu::noinline]] void Stream::queue_other_than_send(const Work& work) {
  switch (work.opcode) {
    case Opcode::send:
      return;
    case Opcode::send_with_invalidate:
      transmitter_.send(Operation::send_invalidate, work.local, work.handle, posted_);
      return;
    case Opcode::write:
      transmitter_.push(Operation::write, work.local, work.handle, work.offset).work = posted_;
      return;
    case Opcode::read: {
      const ReadRequest request{.sink = placer_.post_read(work.local, posted_),
                                .source = {work.handle, to_length(work.local.size()), work.offset}};
      Message& message = transmitter_.push(Operation::read_request, {});
      message.request = request.encode();
      message.work = posted_;
      return;
    }
    case Opcode::bind_for_read:
      static_cast<StagWindow*>(work.window)->bind(work.local, TaggedBuffer::Access::read);
      return;
    case Opcode::bind_for_write:
      static_cast<StagWindow*>(work.window)->bind(work.local, TaggedBuffer::Access::write);
      return;
    case Opcode::invalidate:
      work.window->invalidate_now();
      return;
  }
}

bool Stream::transmit() {
  // A responder does not send the first FPDU (RFC 5044, section 7.1.2).
  return !transmitter_.is_idle() && (role_ == Role::client || placer_.has_heard()) &&
         transmitter_.pump();
}

[[gnu::flatten]] void Stream::post(std::span<const Work> chain) {
  if (state_ != State::open) {
    return;
  }
  for (const Work& work : chain) {
    ++posted_;
    if (work.opcode == Opcode::send) [[likely]] {
      transmitter_.send(Operation::send, work.local, {}, posted_);
    } else {
      queue_other_than_send(work);
    }
  }
  guarded([this] { transmit(); });
}

bool Stream::has_unsent() const {
  return reported_ != posted_ || unacknowledged() != 0;
}

bool Stream::is_unreachable() const {
  tcp_info info{};
  socklen_t size = sizeof info;
  return ::getsockopt(socket_.get(), IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
         info.tcpi_retransmits > 1;
}

void Stream::nudge() {
  // Linux's siw replies before it listens for FPDUs, and sees an early one only when more come.
  // Until it has seen one, its program does not learn that the connection is established.
  const bool has_sent = std::exchange(has_fresh_rtr_, false) || posted_ != 0;
  if (state_ == State::open && has_sent && !placer_.has_heard()) {
    guarded([this] { send_empty_write(); });
  }
}

std::uint64_t Stream::work_done() const {
  if (transmitter_.is_idle() && !placer_.oldest_read()) [[likely]] {
    return posted_;
  }
  const std::uint64_t unwritten = transmitter_.oldest_work().value_or(posted_ + 1);
  return std::min(unwritten, placer_.oldest_read().value_or(unwritten)) - 1;
}

[[gnu::cold, gnu::noinline]] std::size_t Stream::report_start_or_end(std::span<Completion> out,
                                                                     std::size_t count) {
  if (state_ < State::open) {
    guarded([&] {
      if (const auto event = advance_start_up()) {
        out[count++] = {*event};
      }
    });
  }
  if (state_ == State::failed) {
    state_ = State::closed;
    out[count++] = {Event::closed};
  }
  return count;
}

[[gnu::flatten]] std::size_t Stream::poll(std::span<Completion> out) {
  if (state_ != State::open) {
    return report_start_or_end(out, 0);
  }
  if (!relies_on_edges_) {
    receiver_.expect_input();
  }
  // The last two places are kept for what is added below.
  const std::span<Completion> room = out.first(out.size() - 2);
  std::size_t count = 0;
  try {
    bool moved = receiver_.pump(room, count);
    moved |= transmit();
    if (count == 0 && moved) {
      out[count++] = {Event::progress};
    }
  } catch (const Failure&) {
    on_failure();
    return report_start_or_end(out, count);
  }
  if (reported_ != posted_) {
    if (const std::uint64_t done = work_done(); std::exchange(reported_, done) != done) {
      out[count++] = {Event::done, done};
    }
  }
  return count;
}

}  // namespace rpcrdma::fabric::iwarp
