// A library to preload behind the module, which alters what libntirpc does.
#include <dlfcn.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <thread>

namespace {

/// How svc_init_params begins.
struct Callbacks {
  void* disconnect;
  void* (*allocate)(void* transport, void* stream);
};

int first_listener = -1;  // NOLINT(*-avoid-non-const-global-variables)

template <typename Function>
Function* original(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

bool is_of_a_pair(int socket) {
  sockaddr peer{};
  socklen_t size = sizeof peer;
  return ::getpeername(socket, &peer, &size) == 0 && size == sizeof peer.sa_family;
}

void* make_listener(int socket, unsigned send_size, unsigned receive_size, std::uint32_t flags) {
  first_listener = first_listener < 0 ? socket : first_listener;
  return original<decltype(make_listener)>("svc_vc_ncreatef")(socket, send_size, receive_size,
                                                              flags);
}

}  // namespace

/// With RPCRDMA_TEST_OTHER_LAYOUT, the module finds no field of the transport that has `socket`.
extern "C" void* svc_vc_ncreatef(int socket, unsigned send_size, unsigned receive_size,
                                 std::uint32_t flags) {
  const bool differs = ::secure_getenv("RPCRDMA_TEST_OTHER_LAYOUT") != nullptr;
  return make_listener(differs ? ::dup(socket) : socket, send_size, receive_size, flags);
}

/// For a socket pair, RPCRDMA_TEST_STALE_TRANSPORT gives the listener, as if that had had the same
/// number. RPCRDMA_TEST_HALF_MADE gives a transport without its first field, the operations.
extern "C" void* svc_fd_ncreatef(int socket, unsigned send_size, unsigned receive_size,
                                 std::uint32_t flags) {
  const auto is_on = [socket](const char* name) {
    return ::secure_getenv(name) != nullptr && is_of_a_pair(socket);
  };
  void* transport = original<decltype(svc_fd_ncreatef)>("svc_fd_ncreatef")(
      is_on("RPCRDMA_TEST_STALE_TRANSPORT") ? first_listener : socket, send_size, receive_size,
      flags);
  if (is_on("RPCRDMA_TEST_HALF_MADE")) {
    *static_cast<void**>(transport) = nullptr;
  }
  return transport;
}

/// With RPCRDMA_TEST_SLOW_DECODE, a thread that has read a record is slow to go on with it.
extern "C" bool svc_init(Callbacks* parameters) {
  static const auto allocate = parameters->allocate;
  if (::secure_getenv("RPCRDMA_TEST_SLOW_DECODE") != nullptr) {
    parameters->allocate = [](void* transport, void* stream) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      return allocate(transport, stream);
    };
  }
  return original<decltype(svc_init)>("svc_init")(parameters);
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
