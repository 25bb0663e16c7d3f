// The functions that libnfs calls on its sockets. For any other descriptor they cost one look at a
// bit, take no lock, and stay safe in a signal handler.
#include <sys/uio.h>

#include <map>

#include "preload/libnfs_socket.hpp"
#include "preload/preload.hpp"

namespace rpcrdma::preload {
namespace {

/// A socket with a higher number stays on TCP.
constexpr std::size_t max_descriptors = 1 << 20;
constexpr std::size_t word_bits = 64;
constinit std::array<std::atomic<std::uint64_t>, max_descriptors / word_bits> tracked_bits{};

constinit std::atomic<pid_t> memory_owner{0};
[[maybe_unused]] const int memory_owner_handler =
    ::pthread_atfork(nullptr, nullptr, [] { memory_owner = ::getpid(); });

using Sockets = std::map<int, std::shared_ptr<LibnfsSocket>>;

bool is_tracked(int descriptor) {
  const auto index = static_cast<std::size_t>(descriptor);
  return index < max_descriptors &&
         (tracked_bits[index / word_bits].load(std::memory_order_relaxed) >> index % word_bits &
          1) != 0;
}

/// Null stops the tracking.
void track(int descriptor, std::shared_ptr<LibnfsSocket> socket) {
  const auto index = static_cast<std::size_t>(descriptor);
  const std::uint64_t bit = std::uint64_t{1} << index % word_bits;
  {
    const std::scoped_lock lock(tirpc::ForkSafeMutex<Sockets>::get());
    std::shared_ptr<LibnfsSocket>& entry = tirpc::never_destroyed<Sockets>()[descriptor];
    entry.swap(socket);
    entry ? tracked_bits[index / word_bits] |= bit : tracked_bits[index / word_bits] &= ~bit;
  }
  if (socket && socket->is_inherited()) {
    tirpc::abandon(new (std::nothrow) std::shared_ptr(socket));
  }
}

std::shared_ptr<LibnfsSocket> find_socket(int descriptor) {
  std::unique_lock lock(tirpc::ForkSafeMutex<Sockets>::get());
  std::shared_ptr<LibnfsSocket> socket = tirpc::never_destroyed<Sockets>()[descriptor];
  lock.unlock();
  if (socket && !socket->is_of_interest()) {
    track(descriptor, nullptr);
    return nullptr;
  }
  if (socket && socket->is_inherited()) {
    socket = LibnfsSocket::heir_of(*socket);
    track(descriptor, socket);
  }
  return socket;
}

/// The child of vfork() has its parent's memory, and no fork handler has told it so.
bool is_borrowing_memory() {
  return memory_owner != ::getpid();
}

bool is_in_libnfs(const void* code) {
  Dl_info object{};
  if (::dladdr(code, &object) == 0 || object.dli_fname == nullptr) {
    return false;
  }
  const std::string_view path = object.dli_fname;
  return path.substr(path.rfind('/') + 1).starts_with("libnfs.so");
}

void on_connect(int descriptor, const sockaddr* server, const void* caller) noexcept {
  if (server == nullptr || (server->sa_family != AF_INET && server->sa_family != AF_INET6) ||
      static_cast<std::size_t>(descriptor) >= max_descriptors || !is_in_libnfs(caller) ||
      socket_option(descriptor, SOL_SOCKET, SO_PROTOCOL) != IPPROTO_TCP) {
    return;
  }
  memory_owner = ::getpid();
  // A reconnect has put its socket on the old one's number, which ends that one here.
  const tirpc::Uncancellable uncancellable;
  tirpc::shielded([&] {
    track(descriptor, std::make_shared<LibnfsSocket>(descriptor, Address(server).unmapped()));
    return 0;
  });
}

enum class Direction : bool { out, in };

template <typename Stock>
ssize_t transfer(Direction direction, int descriptor, std::span<const iovec> pieces, Stock stock) {
  if (!is_tracked(descriptor)) [[likely]] {
    return stock();
  }
  const tirpc::Uncancellable uncancellable;
  try {
    const std::shared_ptr<LibnfsSocket> socket = find_socket(descriptor);
    if (!socket) {
      return stock();
    }
    const bool is_out = direction == Direction::out;
    if (const auto size = is_out ? socket->send(pieces) : socket->receive(pieces)) {
      return *size;
    }
    const ssize_t size = stock();
    is_out ? socket->on_sent(size) : socket->on_received(size);
    return size;
  } catch (const std::exception&) {
    errno = ENOMEM;
    return -1;
  }
}

}  // namespace
}  // namespace rpcrdma::preload

using namespace rpcrdma::preload;  // NOLINT(google-build-using-namespace)

#pragma GCC visibility push(default)

int connect(int fd, const sockaddr* addr, socklen_t len) {
  const int result = RPCRDMA_STOCK(connect)(fd, addr, len);
  if (const int error = errno; result == 0 || error == EINPROGRESS) {
    on_connect(fd, addr, __builtin_return_address(0));
    errno = error;
  }
  return result;
}

int close(int fd) {
  if (is_tracked(fd) && !is_borrowing_memory()) {
    const rpcrdma::tirpc::Uncancellable uncancellable;
    track(fd, nullptr);
  }
  return RPCRDMA_STOCK(close)(fd);
}

ssize_t send(int fd, const void* buf, size_t n, int flags) {
  const iovec piece = rpcrdma::to_iovec({static_cast<const std::byte*>(buf), n});
  return transfer(Direction::out, fd, {&piece, 1},
                  [=] { return RPCRDMA_STOCK(send)(fd, buf, n, flags); });
}

ssize_t recv(int fd, void* buf, size_t n, int flags) {
  const iovec piece{buf, n};
  return transfer(Direction::in, fd, {&piece, 1},
                  [=] { return RPCRDMA_STOCK(recv)(fd, buf, n, flags); });
}

ssize_t writev(int fd, const struct iovec* iovec, int count) {
  return transfer(Direction::out, fd, {iovec, static_cast<std::size_t>(std::max(count, 0))},
                  [=] { return RPCRDMA_STOCK(writev)(fd, iovec, count); });
}

ssize_t readv(int fd, const struct iovec* iovec, int count) {
  return transfer(Direction::in, fd, {iovec, static_cast<std::size_t>(std::max(count, 0))},
                  [=] { return RPCRDMA_STOCK(readv)(fd, iovec, count); });
}

#pragma GCC visibility pop
