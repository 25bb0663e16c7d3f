// A library to preload, which counts the bytes that pass a socket pair in either direction.
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <atomic>
#include <cstdint>

#include "shared_file.hpp"

namespace {

ssize_t count(int socket, ssize_t result) {
  static auto& total = map_shared_file<std::atomic<std::int64_t>>();
  int domain = 0;
  socklen_t size = sizeof domain;
  if (result > 0 && ::getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &domain, &size) == 0 &&
      domain == AF_UNIX) {
    total += result;
  }
  return result;
}

}  // namespace

// These are the two calls that the relay's end of the pair is used with.
// NOLINTBEGIN(*-inconsistent-declaration-parameter-name)
extern "C" ssize_t sendmsg(int socket, const msghdr* message, int flags) {
  return count(socket, ::syscall(SYS_sendmsg, socket, message, flags));
}

extern "C" ssize_t readv(int socket, const iovec* pieces, int number) {
  return count(socket, ::syscall(SYS_readv, socket, pieces, number));
}
// NOLINTEND(*-inconsistent-declaration-parameter-name)
