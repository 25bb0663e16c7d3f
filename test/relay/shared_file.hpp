// How a test talks to a library that it preloads into a server.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

/// Maps the file that RPCRDMA_TEST_SHARED names, which the test has mapped too.
template <typename T>
T& map_shared_file() {
  const char* path = ::secure_getenv("RPCRDMA_TEST_SHARED");
  const int file = path != nullptr ? ::open(path, O_RDWR | O_CLOEXEC) : -1;
  void* shared = ::mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (shared == MAP_FAILED) {
    std::abort();
  }
  ::close(file);
  return *static_cast<T*>(shared);
}
