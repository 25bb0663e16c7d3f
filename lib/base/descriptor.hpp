#pragma once

#include <sys/socket.h>
#include <unistd.h>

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

}  // namespace rpcrdma
