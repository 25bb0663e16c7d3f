// getsockname() and getpeername(), for the descriptors that stand in for a connection.
#include "base/bytes.hpp"
#include "preload/preload.hpp"
#include "tirpc/socket_names.hpp"

namespace rpcrdma::preload {
namespace {

using tirpc::SocketNames;

bool is_open_address(const sockaddr& name) {
  return (name.sa_family == AF_INET || name.sa_family == AF_INET6) && Address(&name).is_wildcard();
}

template <typename Stock>
int get_name(Stock stock, Address SocketNames::Ends::* end, int socket, sockaddr* name,
             socklen_t* size) {
  if (size == nullptr) {
    return stock(socket, name, size);
  }
  const socklen_t room = *size;
  const int result = stock(socket, name, size);
  const int error = errno;
  // A program may have bound its own socket to a reserved port, and left the address open.
  const bool says_little = result == 0 ? *size <= room && is_open_address(*name)
                                       : error == ENOTSOCK || error == ENOTCONN;
  const auto ends = says_little ? SocketNames::of(socket) : std::nullopt;
  if (!ends) {
    errno = error;
    return result;
  }
  const Address& address = *ends.*end;
  std::memcpy(name, address.get(), std::min(room, address.size()));
  *size = address.size();
  return 0;
}

}  // namespace
}  // namespace rpcrdma::preload

using namespace rpcrdma::preload;  // NOLINT(google-build-using-namespace)

#pragma GCC visibility push(default)

int getsockname(int fd, sockaddr* addr, socklen_t* len) noexcept {
  return get_name(RPCRDMA_STOCK(getsockname), &SocketNames::Ends::local, fd, addr, len);
}

int getpeername(int fd, sockaddr* addr, socklen_t* len) noexcept {
  return get_name(RPCRDMA_STOCK(getpeername), &SocketNames::Ends::peer, fd, addr, len);
}

#pragma GCC visibility pop
