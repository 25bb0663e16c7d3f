#include "relay/table.hpp"

#include <sys/mman.h>

#include <new>

namespace rpcrdma::relay {

Buffer get_buffer(rpcrdma_connection* connection, std::size_t size) {
  if (connection != nullptr) {
    Buffer pooled(ops().buffer_get(connection, size), {connection});
    return pooled ? std::move(pooled) : throw std::bad_alloc();
  }
  // The heap would keep a large buffer resident after it has been freed.
  void* pages = ::mmap(nullptr, sizeof(rpcrdma_buffer) + size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    throw std::bad_alloc();
  }
  auto* buffer = static_cast<rpcrdma_buffer*>(pages);
  *buffer = {std::next(buffer), size};
  return Buffer(buffer);
}

void BufferPut::operator()(rpcrdma_buffer* buffer) const {
  if (connection != nullptr) {
    ops().buffer_put(connection, buffer);
  } else {
    ::munmap(buffer, sizeof(rpcrdma_buffer) + buffer->size);
  }
}

}  // namespace rpcrdma::relay
