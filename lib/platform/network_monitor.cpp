#include "platform/network_monitor.hpp"

#include <fmt/format.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>

#include <array>

#include "base/types.hpp"

namespace rpcrdma::platform {
namespace {

/// The group on which the kernel itself sends uevents. RDMA netlink announces devices only since
/// Linux 6.12, and not the loading of rdma_ucm.
constexpr unsigned kernel_uevents = 1;

/// Empties the socket. True if a message contained `word`, or if messages were lost.
bool read_all(const Descriptor& socket, std::string_view word) {
  bool found = false;
  std::array<char, 4096> message{};
  while (socket) {
    const ssize_t size = ::recv(socket.get(), message.data(), message.size(), 0);
    if (size >= 0) {
      const std::string_view text(message.data(), static_cast<std::size_t>(size));
      found = found || text.find(word) != std::string_view::npos;
    } else if (errno == ENOBUFS) {
      found = true;
    } else {
      break;
    }
  }
  return found;
}

}  // namespace

NetworkMonitor::NetworkMonitor()
    : devices_(subscribe(NETLINK_KOBJECT_UEVENT, kernel_uevents, "RDMA devices")),
      links_(subscribe(NETLINK_ROUTE, RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR,
                       "links and addresses")) {}

Descriptor NetworkMonitor::subscribe(int protocol, unsigned groups, std::string_view subject) {
  Descriptor socket(::socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol));
  sockaddr_nl local{};
  local.nl_family = AF_NETLINK;
  local.nl_groups = groups;
  if (socket && ::bind(socket.get(), reinterpret_cast<sockaddr*>(&local), sizeof local) == 0) {
    return socket;
  }
  const Error why = system_error("cannot open a netlink socket");
  if (is_temporary(why.code)) {
    throw Failure(why);
  }
  obstacle_ = {why.code, fmt::format("changes of {} will not be noticed: {}; allow AF_NETLINK",
                                     subject, why.text)};
  return {};
}

std::vector<int> NetworkMonitor::descriptors() const {
  std::vector<int> open{devices_.get(), links_.get()};
  std::erase(open, -1);
  return open;
}

bool NetworkMonitor::take_changes() const noexcept {
  // The uevents of a device, of its file and of rdma_cm all have this word in a path.
  const bool devices = read_all(devices_, "infiniband");
  return read_all(links_, "") || devices;
}

bool is_temporary(Errc code) {
  switch (raw(code)) {
    case EADDRINUSE:
    case EAGAIN:
    case EBUSY:
    case EINTR:
    case EIO:
    case EMFILE:
    case ENFILE:
    case ENOBUFS:
    case ENOMEM:
    case ENOSPC:
    case ETIMEDOUT:
      return true;
    default:
      return false;
  }
}

}  // namespace rpcrdma::platform
