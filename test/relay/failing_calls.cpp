// Preloaded. A call fails while the directory RPCRDMA_TEST_FAILURES has a file of its name, whose
// size is the errno.
#include <dlfcn.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdlib>
#include <string>

namespace {

bool fails(const char* name) {
  const char* directory = ::secure_getenv("RPCRDMA_TEST_FAILURES");
  struct stat file{};
  if (directory == nullptr || ::stat((std::string(directory) + "/" + name).c_str(), &file) != 0) {
    return false;
  }
  errno = static_cast<int>(file.st_size);
  return true;
}

template <typename... Arguments>
int call_original(const char* name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(::dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

// NOLINTBEGIN(*-inconsistent-declaration-parameter-name)
extern "C" {

int socket(int family, int type, int protocol) noexcept {
  return family == AF_NETLINK && fails("netlink") ? -1
                                                  : call_original("socket", family, type, protocol);
}

int listen(int descriptor, int backlog) noexcept {
  return fails("listen") ? -1 : call_original("listen", descriptor, backlog);
}

int rdma_bind_addr(void* id, sockaddr* address) {
  return fails("rdma_bind_addr") ? -1 : call_original("rdma_bind_addr", id, address);
}

int rdma_listen(void* id, int backlog) {
  return fails("rdma_listen") ? -1 : call_original("rdma_listen", id, backlog);
}
}
// NOLINTEND(*-inconsistent-declaration-parameter-name)
