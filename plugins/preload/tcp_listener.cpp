#include "preload/tcp_listener.hpp"

#include <net/if.h>
#include <sys/stat.h>

#include "base/descriptor.hpp"
#include "preload/preload.hpp"
#include "tirpc/rpcbind.hpp"

namespace rpcrdma::preload {
namespace {

/// 0 before Linux 5.14.
std::uint64_t network_namespace_of(int socket) {
  std::uint64_t cookie = 0;
  socklen_t size = sizeof cookie;
  ::getsockopt(socket, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size);
  return cookie;
}

bool has_filter(int socket) {
  // With a length of 0 this gives the filter's length. It refuses to show an eBPF program.
  socklen_t length = 0;
  char unused = 0;
  return ::getsockopt(socket, SOL_SOCKET, SO_GET_FILTER, &unused, &length) == 0 ? length != 0
                                                                                : errno == EACCES;
}

}  // namespace

bool Scope::covers(const Scope& narrow) const {
  return address.family() == narrow.address.family() &&
         (address.is_wildcard() || address.octets() == narrow.address.octets()) &&
         (interface.empty() || interface == narrow.interface);
}

std::string Scope::to_string() const {
  const std::string host = tirpc::host_of(address);
  // A link-local address names its interface already.
  const bool is_complete = interface.empty() || host.find('%') != std::string::npos;
  return "[" + host + (is_complete ? "" : "%" + interface) + "]";
}

ino_t TcpListener::inode() const {
  struct stat status{};
  return ::fstat(socket_, &status) == 0 ? status.st_ino : 0;
}

bool TcpListener::is_accepting() const {
  return socket_ < 0 ||
         (registered_ && !is_closed() && socket_option(socket_, SOL_SOCKET, SO_ACCEPTCONN) == 1);
}

std::string TcpListener::interface() const {
  std::array<char, IFNAMSIZ> name{};
  socklen_t size = name.size();
  if (socket_ >= 0 && ::getsockopt(socket_, SOL_SOCKET, SO_BINDTODEVICE, name.data(), &size) != 0) {
    throw Failure(system_error("cannot tell which interface its socket is bound to"));
  }
  return name.data();
}

const char* TcpListener::unsupported_restriction() const {
  if (has_filter(socket_)) {
    return "a packet filter";
  }
  if (socket_option(socket_, IPPROTO_IP, IP_MINTTL) > 0 ||
      socket_option(socket_, IPPROTO_IPV6, IPV6_MINHOPCOUNT) > 0) {
    return "a minimum TTL";
  }
  return nullptr;
}

bool TcpListener::is_in_this_network_namespace() const {
  const Descriptor here(::socket(AF_LOCAL, SOCK_DGRAM | SOCK_CLOEXEC, 0), "cannot open a socket");
  return network_namespace_of(socket_) == network_namespace_of(here.get());
}

}  // namespace rpcrdma::preload
