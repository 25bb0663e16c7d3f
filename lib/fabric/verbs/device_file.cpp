#include "fabric/verbs/device_file.hpp"

#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <rdma/rdma_netlink.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <span>
#include <utility>

#include "fabric/verbs/objects.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

/// librdmacm may have freed a context that is a key here.
struct Files {
  std::mutex mutex;
  std::map<std::pair<pid_t, const ibv_context*>, std::weak_ptr<DeviceFile>> in_use;
  std::map<const ibv_context*, KnownFile> ever_used;
};

Files& files() {
  // Never destroyed: other threads may go on connecting while the process exits.
  static Files& all = *std::make_unique<Files>().release();
  return all;
}

void reopen(ibv_context& theirs) {
  theirs.cmd_fd = theirs.async_fd = -1;
  const auto fresh = own<DeviceContext>(::ibv_open_device(theirs.device),
                                        "cannot open the RDMA device again after it was closed");
  theirs.async_fd = ::fcntl(fresh->async_fd, F_DUPFD_CLOEXEC, 0);
  theirs.cmd_fd = ::fcntl(fresh->cmd_fd, F_DUPFD_CLOEXEC, 0);
}

struct Search {
  int index = 0;
  bool is_listed = false;
};

int note_listed(nl_msg* device, void* context) {
  auto& search = *static_cast<Search*>(context);
  const nlattr* index = ::nlmsg_find_attr(::nlmsg_hdr(device), 0, RDMA_NLDEV_ATTR_DEV_INDEX);
  search.is_listed |= index == nullptr || std::cmp_equal(::nla_get_u32(index), search.index);
  return NL_OK;
}

}  // namespace

std::shared_ptr<DeviceFile> DeviceFile::of(ibv_context& context) {
  const auto no_fork = hold_off_fork();
  std::shared_ptr<DeviceFile> file;  // its destructor takes the lock
  const std::lock_guard lock(files().mutex);
  std::weak_ptr<DeviceFile>& known = files().in_use[{::getpid(), &context}];
  file = known.lock();
  if (!file) {
    known = file = std::make_shared<DeviceFile>(context);
    files().ever_used[&context] = file->commands_;
  }
  return file;
}

void DeviceFile::reopen_closed() {
  const auto no_fork = hold_off_fork();
  const std::lock_guard lock(files().mutex);
  auto& used = files().ever_used;
  const auto is_closed = [](const auto& entry) { return !entry.second.is_intact(); };
  if (std::ranges::none_of(used, is_closed)) {
    return;
  }
  // Before anything is opened, which could take the same number for the same device.
  for (auto& [context, file] : used) {
    file = file.is_intact() ? file : KnownFile();
  }
  int count = 0;
  const auto contexts = own<std::unique_ptr<ibv_context*, Destroy<rdma_free_devices>>>(
      ::rdma_get_devices(&count), "cannot list the RDMA devices");
  for (ibv_context* context : std::span(contexts.get(), static_cast<std::size_t>(count))) {
    if (const auto entry = used.find(context); entry != used.end() && is_closed(*entry)) {
      reopen(*context);
      entry->second = KnownFile(context->cmd_fd);
      files().in_use.erase({::getpid(), context});
    }
  }
  std::erase_if(used, [](const auto& entry) { return entry.second.get() < 0; });
}

DeviceFile::DeviceFile(ibv_context& context)
    : theirs_(context),
      commands_(context.cmd_fd),
      events_(context.async_fd),
      network_namespace_(network_namespace()) {}

DeviceFile::~DeviceFile() {
  const auto no_fork = hold_off_fork();
  const std::lock_guard lock(files().mutex);
  if (commands_.is_intact() && events_.is_intact() && is_removed()) {
    // The numbers stay taken, for librdmacm to close when it notices.
    const Descriptor placeholder(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    ::dup3(placeholder.get(), events_.get(), O_CLOEXEC);
    ::dup3(placeholder.get(), commands_.get(), O_CLOEXEC);
    files().ever_used.erase(&theirs_);
  }
}

bool DeviceFile::is_removed() const {
  const auto no_fork = hold_off_fork();  // libnl has a lock for the whole process too
  Search search{::ibv_get_device_index(theirs_.device)};
  const std::unique_ptr<nl_sock, Destroy<nl_socket_free>> kernel(::nl_socket_alloc());
  // Only the list leaves out a device whose removal has begun. A question by index still finds it.
  return search.index >= 0 && kernel && ::nl_connect(kernel.get(), NETLINK_RDMA) == 0 &&
         network_namespace_of(::nl_socket_get_fd(kernel.get())) == network_namespace_ &&
         ::nl_socket_modify_cb(kernel.get(), NL_CB_VALID, NL_CB_CUSTOM, note_listed, &search) ==
             0 &&
         ::nl_send_simple(kernel.get(), RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET),
                          NLM_F_DUMP, nullptr, 0) >= 0 &&
         ::nl_recvmsgs_default(kernel.get()) == 0 && !search.is_listed;
}

}  // namespace rpcrdma::fabric::verbs
