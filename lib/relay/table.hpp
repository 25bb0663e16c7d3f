// The C table, with owners for what it hands out.
#pragma once

#include <rpcrdma/transport.h>

#include <memory>

#include "base/error.hpp"

namespace rpcrdma::relay {

inline const rpcrdma_ops& ops() {
  static const rpcrdma_ops& table = *rpcrdma_transport(RPCRDMA_TRANSPORT_VERSION);
  return table;
}

inline Error to_error(const rpcrdma_error& error) {
  return {static_cast<Errc>(-error.code), static_cast<const char*>(error.text)};
}

/// Calls a function of the table whose last argument is an rpcrdma_error. Throws Failure.
template <typename Function, typename... Arguments>
void check(Function function, Arguments... arguments) {
  rpcrdma_error error{};
  if (function(arguments..., &error) != 0) {
    throw Failure(to_error(error));
  }
}

struct BufferPut {
  rpcrdma_connection* connection = nullptr;
  void operator()(rpcrdma_buffer* buffer) const;
};
using Buffer = std::unique_ptr<rpcrdma_buffer, BufferPut>;

/// From the pool of `connection`. For null it lies in no pool, and cannot go into a message.
/// Throws std::bad_alloc.
Buffer get_buffer(rpcrdma_connection* connection, std::size_t size);

struct LoopDestroy {
  void operator()(rpcrdma_loop* loop) const { ops().loop_destroy(loop); }
};
using Loop = std::unique_ptr<rpcrdma_loop, LoopDestroy>;

}  // namespace rpcrdma::relay
