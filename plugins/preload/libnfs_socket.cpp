#include "preload/libnfs_socket.hpp"

#include <fmt/format.h>

#include <map>

#include "base/clock.hpp"
#include "base/record_reader.hpp"
#include "preload/preload.hpp"
#include "preload/whereabouts.hpp"

namespace rpcrdma::preload {
namespace {

using namespace std::chrono_literals;

constexpr rpcprog_t nfs_program = 100003;
/// RFC 9289. The kernel is then given the keys, and needs the program's own connection.
constexpr std::uint32_t auth_tls = 7;
constexpr ssize_t null_reply_size = mark_size + 6 * word_size;
/// The longest that send() holds up the program's event loop while a trial goes on.
constexpr Duration slice = 10ms;

/// What the process knows of a server.
struct History {
  bool has_had_rdma = false;
  bool has_failure_in_log = false;
};

/// Returns what it was before.
template <typename Change>
History update_history(const Address& server, Change change) {
  const std::string key = server.to_string();
  const std::scoped_lock lock(tirpc::ForkSafeMutex<History>::get());
  History& history = tirpc::never_destroyed<std::map<std::string, History>>()[key];
  const History before = history;
  change(history);
  return before;
}

History history_of(const Address& server) {
  return update_history(server, [](History&) {});
}

std::uint16_t find_rdma_port(const Address& server) {
  const auto told =
      options().was_given("port")
          ? std::nullopt
          : ask_for_whereabouts(server, nfs_program, read_clock() + options().connect_timeout);
  if (told && told->rdma_port == 0) {
    throw Failure(Errc::refused, "its server does not offer it on RDMA; see that server's log");
  }
  return told ? told->rdma_port : options().port;
}

/// Throws Failure for a call that was not accepted, which it may be on TCP.
void check_acceptance(Bytes reply) {
  const auto word = [reply](std::size_t index) {
    return (index + 1) * word_size <= reply.size() ? load<std::uint32_t>(reply, index * word_size)
                                                   : UINT32_MAX;
  };
  if (word(2) == MSG_DENIED) {
    throw Failure(Errc::rejected,
                  "the server denies the call on RDMA; if its export is for reserved ports, give "
                  "it the option `resvport`");
  }
  if (word(5 + padded(word(4)) / word_size) != SUCCESS) {
    throw Failure(Errc::refused, "the server at `port` does not offer it");
  }
}

ssize_t fail_with(int error) {
  errno = error;
  return -1;
}

}  // namespace

struct LibnfsSocket::Head {
  explicit Head(std::span<const iovec> pieces) {
    MutableBytes room = bytes;
    for (const iovec& piece : pieces) {
      room = copy(to_bytes(piece).first(std::min(piece.iov_len, room.size())), room);
      given += piece.iov_len;
    }
  }

  [[nodiscard]] std::uint32_t word(std::size_t index) const {
    return load<std::uint32_t>(bytes, index * word_size);
  }
  /// With its mark.
  [[nodiscard]] std::size_t size() const { return mark_size + (word(0) ^ last_fragment); }
  [[nodiscard]] Xid xid() const { return Xid{word(1)}; }
  [[nodiscard]] bool is_whole_nfs_call() const {
    return size() <= given && word(2) == CALL && word(4) == nfs_program;
  }
  [[nodiscard]] bool is_null() const { return word(6) == NULLPROC; }
  [[nodiscard]] std::uint32_t flavor() const { return word(7); }

  std::array<std::byte, 8 * word_size> bytes{};
  std::size_t given = 0;
};

std::shared_ptr<LibnfsSocket> LibnfsSocket::heir_of(const LibnfsSocket& inherited) {
  auto heir = std::make_shared<LibnfsSocket>(inherited.socket_.get(), inherited.server_);
  const MovedSocket* moved = inherited.moved_;
  heir->unreceived_ = inherited.unreceived_;
  heir->is_looped_ = inherited.is_looped_ || moved != nullptr;
  heir->has_ended_ = inherited.has_ended_ || (moved != nullptr && !moved->was_idle());
  return heir;
}

std::optional<ssize_t> LibnfsSocket::send(std::span<const iovec> pieces) {
  if (MovedSocket* moved = moved_) {
    return moved->send(pieces);
  }
  const std::lock_guard lock(mutex_);
  if (has_ended_) {
    return fail_with(EPIPE);
  }
  try {
    return decide(pieces);
  } catch (const std::exception&) {
    return on_failed_trial();
  }
}

std::optional<ssize_t> LibnfsSocket::receive(std::span<const iovec> pieces) {
  if (MovedSocket* moved = moved_) {
    return moved->receive(pieces);
  }
  const std::lock_guard lock(mutex_);
  if (!is_looped_) {
    return std::nullopt;
  }
  LoopedSocket(socket_).silence();
  return has_ended_ ? 0 : fail_with(EAGAIN);
}

void LibnfsSocket::on_sent(ssize_t size) {
  const std::lock_guard lock(mutex_);
  if (size > 0) {
    unreceived_ += null_reply_size;
    stays_ = stays_ || size != unsent_;
  }
}

void LibnfsSocket::on_received(ssize_t size) {
  const std::lock_guard lock(mutex_);
  unreceived_ -= std::max<ssize_t>(size, 0);
}

std::optional<ssize_t> LibnfsSocket::decide(std::span<const iovec> pieces) {
  const Head head(pieces);
  if (!is_looped_) {
    // A reply on TCP would be lost with the move.
    stays_ = !head.is_whole_nfs_call() || head.flavor() == auth_tls || unreceived_ != 0 ||
             !moves(nfs_program);
    // Only at NULL does an error fail a mount. After that, libnfs reconnects for ever.
    if (stays_ || (head.is_null() && allows(Fallback::usually))) {
      unsent_ = static_cast<ssize_t>(head.size());
      return std::nullopt;
    }
  }
  if (!trial_ || trial_xid_ != head.xid()) {
    begin_trial(head, pieces);
  }
  return finish_trial() ? static_cast<ssize_t>(head.size()) : fail_with(EAGAIN);
}

void LibnfsSocket::begin_trial(const Head& head, std::span<const iovec> pieces) {
  note_attempt();
  first_trial_at_ = std::min(first_trial_at_, read_clock());
  if (rdma_port_ == 0) {
    rdma_port_ = find_rdma_port(server_);
  }
  trial_ = std::make_unique<NfsStream>(server_.with_port(rdma_port_), socket_.get());
  trial_xid_ = head.xid();
  std::size_t left = head.size();
  for (const iovec& piece : pieces) {
    const Bytes part = to_bytes(piece).first(std::min(piece.iov_len, left));
    trial_->write(part);
    left -= part.size();
  }
}

bool LibnfsSocket::finish_trial() {
  for (const Time end = read_clock() + slice;;) {
    const bool wants_poll = trial_->poll();
    if (trial_->failure()) {
      throw Failure(trial_->failure());
    }
    if (trial_->has_reply()) {
      break;
    }
    const Time now = read_clock();
    if (now >= end) {
      return false;
    }
    if (!wants_poll) {
      trial_->wait(end - now);
    }
  }
  if (!is_looped_) {
    check_acceptance(trial_->peek());
    LoopedSocket::loop(socket_.get());
    is_looped_ = true;
  }
  update_history(server_, [](History& history) { history = {.has_had_rdma = true}; });
  owned_ = std::make_unique<MovedSocket>(socket_, std::move(trial_));
  moved_ = owned_.get();
  return true;
}

/// In a catch block.
std::optional<ssize_t> LibnfsSocket::on_failed_trial() {
  trial_.reset();
  // A server that restarts may listen on TCP before it does on RDMA.
  if (!is_looped_ && history_of(server_).has_had_rdma &&
      read_clock() - first_trial_at_ < options().connect_timeout) {
    std::this_thread::sleep_for(slice);
    return fail_with(EAGAIN);
  }
  if (is_looped_) {
    has_ended_ = true;
    return fail_with(EPIPE);
  }
  const History before =
      update_history(server_, [](History& history) { history = {.has_failure_in_log = true}; });
  stays_ = before.has_failure_in_log ? allows(Fallback::usually)
                                     : falls_back(nfs_program, Fallback::usually);
  if (stays_) {
    return std::nullopt;
  }
  std::this_thread::sleep_for(slice);  // libnfs reconnects without a pause
  return fail_with(ECONNREFUSED);
}

}  // namespace rpcrdma::preload
