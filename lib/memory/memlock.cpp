#include "memory/memlock.hpp"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cstdlib>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

namespace rpcrdma::memory {
namespace {

/// The capability counts only in the first user namespace, so not in a rootless container.
bool may_lock_anything() {
  constexpr ino_t first_user_namespace = 0xefff'fffd;
  if (struct stat own{};
      ::stat("/proc/self/ns/user", &own) == 0 && own.st_ino != first_user_namespace) {
    return false;
  }
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return ::syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[0].effective & 1U << CAP_IPC_LOCK) != 0;
}

std::size_t pinned_bytes() {
  constexpr const char* key = "\nVmPin:";
  std::array<char, 16 * kib> status{};
  const Descriptor file(::open("/proc/self/status", O_RDONLY | O_CLOEXEC));
  const bool is_read = ::read(file.get(), status.data(), status.size() - 1) > 0;
  const char* line = is_read ? std::strstr(status.data(), key) : nullptr;
  return line != nullptr ? std::strtoull(std::next(std::strchr(line, ':')), nullptr, 10) * kib : 0;
}

}  // namespace

Memlock Memlock::of_process() {
  Memlock memlock;
  if (rlimit limit{}; ::getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    memlock.limit = limit.rlim_cur;
    memlock.exempt = may_lock_anything();
    memlock.pinned = memlock.exempt ? 0 : pinned_bytes();
  }
  return memlock;
}

}  // namespace rpcrdma::memory
