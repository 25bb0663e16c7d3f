#include "fabric/verbs/device_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <span>

#include "base/descriptor.hpp"
#include "fabric/verbs/objects.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

struct Files {
  std::mutex mutex;
  std::map<std::pair<pid_t, const ibv_context*>, std::weak_ptr<DeviceFile>> by_context;
};

Files& files() {
  // Never destroyed: other threads may go on connecting while the process exits.
  static Files& all = *std::make_unique<Files>().release();
  return all;
}

bool is_being_removed(const ibv_device& device) {
  // Short of descriptors, libibverbs would leave a healthy device out of its list.
  std::array<Descriptor, 16> spare;
  for (Descriptor& each : spare) {
    each = Descriptor(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  }
  if (!std::exchange(spare, {}).back()) {
    return false;
  }
  int count = 0;
  const DeviceList list(without_fork<ibv_get_device_list>(&count));
  return list &&
         std::ranges::count(std::span(list.get(), static_cast<std::size_t>(count)), &device) == 0;
}

}  // namespace

std::shared_ptr<DeviceFile> DeviceFile::of(ibv_context& context) {
  const auto no_fork = hold_off_fork();
  const std::lock_guard lock(files().mutex);
  std::weak_ptr<DeviceFile>& known = files().by_context[{::getpid(), &context}];
  std::shared_ptr<DeviceFile> file = known.lock();
  if (!file) {
    known = file = std::make_shared<DeviceFile>(context);
  }
  return file;
}

DeviceFile::~DeviceFile() {
  if (is_being_removed(*theirs_.device)) {
    // The numbers stay taken, for librdmacm to close when it notices.
    const Descriptor nothing(::open("/dev/null", O_RDONLY | O_CLOEXEC));
    ::dup3(nothing.get(), theirs_.async_fd, O_CLOEXEC);
    ::dup3(nothing.get(), theirs_.cmd_fd, O_CLOEXEC);
  }
}

}  // namespace rpcrdma::fabric::verbs
