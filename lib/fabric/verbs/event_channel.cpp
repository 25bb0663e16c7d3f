#include "fabric/verbs/event_channel.hpp"

#include <sys/prctl.h>
#include <sys/syscall.h>

#include <atomic>
#include <cstdlib>
#include <mutex>

namespace rpcrdma::fabric::verbs {
namespace {

constinit std::atomic<bool> has_opened_channel{false};
constinit std::mutex directory_mutex;
/// /dev/infiniband, for as long as the process lives.
constinit KnownFile kept_directory;

bool can_see(const char* path) {
  return ::access(path, F_OK) == 0;
}

/// A plain descriptor of the directory would lead out of a chroot. That of a detached mount does
/// not, but it takes CAP_SYS_ADMIN.
void keep_directory() {
  constexpr unsigned clone = 1;  // OPEN_TREE_CLONE, whose header clashes with older glibc's
  const auto no_fork = hold_off_fork();
  const std::lock_guard lock(directory_mutex);
  // A seccomp filter, such as systemd's, may kill for this call.
  if (!kept_directory.is_intact() && ::geteuid() == 0 && ::prctl(PR_GET_SECCOMP) == 0) {
    kept_directory = KnownFile(
        static_cast<int>(::syscall(SYS_open_tree, AT_FDCWD, "/dev/infiniband", clone | O_CLOEXEC)));
  }
}

EventChannel open_in_kept_directory() {
  const auto no_fork = hold_off_fork();
  const std::lock_guard lock(directory_mutex);
  if (!kept_directory.is_intact()) {
    throw Failure(Errc::no_device,
                  "this process no longer sees /dev/infiniband, as after a chroot; bind-mount that "
                  "directory into its new root, or start it with CAP_SYS_ADMIN");
  }
  // NOLINTNEXTLINE(*-no-malloc): rdma_destroy_event_channel() frees it
  auto* channel = static_cast<rdma_event_channel*>(std::malloc(sizeof(rdma_event_channel)));
  if (channel == nullptr) {
    throw std::bad_alloc();
  }
  channel->fd = ::openat(kept_directory.get(), "rdma_cm", O_RDWR | O_CLOEXEC | O_NONBLOCK);
  EventChannel owned(channel);
  if (owned->fd < 0) {
    throw Failure(system_error("cannot open the RDMA connection manager"));
  }
  return owned;
}

}  // namespace

bool is_confined() {
  const auto is_unloaded = [] {
    return can_see("/sys/class/misc") && !can_see("/sys/class/misc/rdma_cm");
  };
  return has_opened_channel && !can_see("/dev/infiniband/rdma_cm") && !is_unloaded();
}

EventChannel open_channel() {
  DeviceFile::reopen_closed();
  if (is_confined()) {
    return open_in_kept_directory();
  }
  EventChannel channel(without_fork<rdma_create_event_channel>());
  if (!channel && errno != ENODEV && errno != ENOENT && errno != ENOSYS) {
    throw Failure(system_error("cannot open the RDMA connection manager"));
  }
  if (!channel) {
    throw Failure(Errc::no_device,
                  "this host has no RDMA device, or the module rdma_ucm is not loaded; see "
                  "`rdma link`, or use fabric=iwarp");
  }
  set_nonblocking(channel->fd);
  has_opened_channel = can_see("/dev/infiniband/rdma_cm");
  keep_directory();
  return channel;
}

}  // namespace rpcrdma::fabric::verbs
