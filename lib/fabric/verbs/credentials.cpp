#include "fabric/verbs/credentials.hpp"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_cma_abi.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>

#include "base/bytes.hpp"
#include "fabric/verbs/event_channel.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

/// The kernel checks the credentials before the length.
bool refuses_us(const rdma_event_channel& channel) {
  return ::write(channel.fd, "", 0) != 0 && errno == EACCES;
}

ib_uverbs_attr attribute(std::uint16_t id, std::uint16_t size, std::uint64_t data) {
  ib_uverbs_attr made{};
  made.attr_id = id;
  made.len = size;
  made.flags = UVERBS_ATTR_F_MANDATORY;
  made.data = data;
  return made;
}

}  // namespace

Descriptor renew_channel(rdma_cm_id& id) {
  rdma_event_channel& channel = *id.channel;
  if (!refuses_us(channel)) {
    return {};
  }
  constexpr std::string_view action = "cannot follow a change of credentials";
  Descriptor old(::fcntl(channel.fd, F_DUPFD_CLOEXEC, 0), action);
  const EventChannel fresh = open_channel();
  if (without_fork<rdma_migrate_id>(&id, fresh.get()) != 0) {
    throw Failure(system_error(action));
  }
  ::dup3(fresh->fd, channel.fd, O_CLOEXEC);
  id.channel = &channel;
  return old;
}

void move_requests(const Descriptor& from, const rdma_event_channel& to) {
  // Only a request's event names its id, and librdmacm uses the id while it reads the event. But
  // each id was the host's lowest free number, and the kernel moves only those that `from` has.
  constexpr unsigned longest_gap = 1024;
  ucma_abi_migrate_resp response{};
  ucma_abi_migrate_id command{.cmd = UCMA_CMD_MIGRATE_ID,
                              .in = sizeof command - sizeof(ucma_abi_cmd_hdr),
                              .out = sizeof response,
                              .response = reinterpret_cast<std::uintptr_t>(&response),
                              .id = 0,
                              .fd = static_cast<std::uint32_t>(from.get())};
  for (unsigned gap = 0; gap < longest_gap; ++command.id) {
    const bool exists = ::write(to.fd, &command, sizeof command) >= 0 || errno == EINVAL;
    gap = exists ? 0 : gap + 1;
    if (command.id == UINT32_MAX >> 10) {
      return;  // more than any host has
    }
  }
}

int ring_by_ioctl(const ibv_qp& qp, rdma_driver_id driver) {
  ib_uverbs_post_send_resp response{};
  // These two end in an array of no size, for which braces are an extension.
  auto command = ib_uverbs_post_send();
  auto header = ib_uverbs_ioctl_hdr();
  command.qp_handle = qp.handle;
  command.wqe_size = sizeof(ib_uverbs_send_wr);
  const std::array attributes{
      attribute(UVERBS_ATTR_WRITE_CMD, sizeof(std::uint64_t), IB_USER_VERBS_CMD_POST_SEND),
      attribute(UVERBS_ATTR_CORE_IN, sizeof command, reinterpret_cast<std::uintptr_t>(&command)),
      attribute(UVERBS_ATTR_CORE_OUT, sizeof response,
                reinterpret_cast<std::uintptr_t>(&response))};

  alignas(std::uint64_t) std::array<std::byte, sizeof(ib_uverbs_ioctl_hdr) + sizeof attributes>
      request{};
  header.length = request.size();
  header.object_id = UVERBS_OBJECT_DEVICE;
  header.method_id = UVERBS_METHOD_INVOKE_WRITE;
  header.num_attrs = attributes.size();
  header.driver_id = driver;
  std::memcpy(request.data(), &header, sizeof header);
  copy(std::as_bytes(std::span(attributes)), std::span(request).subspan(sizeof header));
  return ::ioctl(qp.context->cmd_fd, RDMA_VERBS_IOCTL, request.data()) == 0 ? 0 : errno;
}

}  // namespace rpcrdma::fabric::verbs
