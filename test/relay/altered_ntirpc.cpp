// A library to preload behind the module, which stands in for two functions of libntirpc.
#include <dlfcn.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>

namespace {

void* make_listener(int socket, unsigned send_size, unsigned receive_size, std::uint32_t flags) {
  const auto original =
      reinterpret_cast<decltype(&make_listener)>(::dlsym(RTLD_NEXT, "svc_vc_ncreatef"));
  return original(socket, send_size, receive_size, flags);
}

}  // namespace

/// With RPCRDMA_TEST_OTHER_LAYOUT, the module finds no field of the transport that has `socket`.
extern "C" void* svc_vc_ncreatef(int socket, unsigned send_size, unsigned receive_size,
                                 std::uint32_t flags) {
  const bool differs = ::secure_getenv("RPCRDMA_TEST_OTHER_LAYOUT") != nullptr;
  return make_listener(differs ? ::dup(socket) : socket, send_size, receive_size, flags);
}

/// Needs no RDMA device. It holds TCP's port 20049, as a listener on an iWARP device does.
extern "C" void* rpc_rdma_ncreatef(const void* /*attributes*/, unsigned send_size,
                                   unsigned receive_size, std::uint32_t flags) {
  sockaddr_in6 address{};
  address.sin6_family = AF_INET6;
  address.sin6_port = htons(20049);
  const int socket = ::socket(AF_INET6, SOCK_STREAM, 0);
  if (::bind(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(socket, 1) != 0) {
    return nullptr;
  }
  return make_listener(socket, send_size, receive_size, flags);
}
