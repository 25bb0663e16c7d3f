#pragma once

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "base/error.hpp"

namespace rpcrdma {

/// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  /// Takes the result of the system call that does `action`, and throws if that failed.
  Descriptor(int fd, std::string_view action) : fd_(fd) {
    if (fd < 0) {
      throw Failure(system_error(action));
    }
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(const Descriptor&) = delete;
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) {
      ::close(fd_);
    }
  }

  [[nodiscard]] int get() const { return fd_; }
  /// For a socket, and an option that it can do without.
  void set_option(int level, int name, int value) const {
    ::setsockopt(fd_, level, name, &value, sizeof value);
  }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

/// A descriptor that the program may close behind our back, and whose number it may then reuse.
class KnownFile {
 public:
  KnownFile() = default;
  explicit KnownFile(int fd) : fd_(fd), file_(file_of(fd)) {}

  [[nodiscard]] int get() const { return fd_; }
  /// Whether the number still leads to the same inode.
  [[nodiscard]] bool is_intact() const { return file_ && file_of(fd_) == file_; }

 private:
  using Inode = std::optional<std::pair<dev_t, ino_t>>;

  static Inode file_of(int fd) {
    struct stat status{};
    return ::fstat(fd, &status) == 0 ? Inode({status.st_dev, status.st_ino}) : std::nullopt;
  }

  int fd_ = -1;
  Inode file_;
};

/// That of a socket; 0 before Linux 5.14.
inline std::uint64_t network_namespace_of(int socket) {
  std::uint64_t cookie = 0;
  socklen_t size = sizeof cookie;
  ::getsockopt(socket, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size);
  return cookie;
}

/// That of this thread. Throws Failure.
inline std::uint64_t network_namespace() {
  const Descriptor here(::socket(AF_LOCAL, SOCK_DGRAM | SOCK_CLOEXEC, 0), "cannot open a socket");
  return network_namespace_of(here.get());
}

}  // namespace rpcrdma
