#include "preload/tcp_listener.hpp"

#include <net/if.h>

#include "preload/preload.hpp"
#include "tirpc/rpcbind.hpp"

namespace rpcrdma::preload {
namespace {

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

bool TcpListener::is_accepting() const {
  return descriptor() < 0 || (registered_ && !is_closed() &&
                              socket_option(descriptor(), SOL_SOCKET, SO_ACCEPTCONN) == 1);
}

std::uint16_t TcpListener::port() const {
  sockaddr_storage name{};
  socklen_t size = sizeof name;
  RPCRDMA_STOCK(getsockname)(descriptor(), reinterpret_cast<sockaddr*>(&name), &size);
  return Address(name).port();
}

std::string TcpListener::interface() const {
  std::array<char, IFNAMSIZ> name{};
  socklen_t size = name.size();
  if (descriptor() >= 0 &&
      ::getsockopt(descriptor(), SOL_SOCKET, SO_BINDTODEVICE, name.data(), &size) != 0) {
    throw Failure(system_error("cannot tell which interface its socket is bound to"));
  }
  return name.data();
}

const char* TcpListener::unsupported_restriction() const {
  if (has_filter(descriptor())) {
    return "a packet filter";
  }
  if (socket_option(descriptor(), IPPROTO_IP, IP_MINTTL) > 0 ||
      socket_option(descriptor(), IPPROTO_IPV6, IPV6_MINHOPCOUNT) > 0) {
    return "a minimum TTL";
  }
  return nullptr;
}

bool TcpListener::is_in_this_network_namespace() const {
  return network_namespace_of(descriptor()) == network_namespace();
}

}  // namespace rpcrdma::preload
