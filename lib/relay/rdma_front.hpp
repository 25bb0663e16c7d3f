// Accepts RDMA clients, and gives each a relay to a server.
#pragma once

#include <functional>

#include "relay/stream.hpp"
#include "relay/worker_pool.hpp"

namespace rpcrdma::relay {

/// The server behind an RDMA front.
struct Backend {
  /// Makes the stream for a new connection, on any worker's thread. It may throw Failure.
  std::function<std::unique_ptr<Stream>(const rpcrdma_info&)> make_stream;
  std::size_t descriptors_per_stream = 1;
  /// The server opens its files in this process, so half of RLIMIT_NOFILE is left to it.
  bool shares_descriptors = false;
};

/// Listens for a pool that has not started yet, and returns the first worker's listener. That lasts
/// until the pool is drained. Throws Failure.
rpcrdma_listener* open_rdma_front(WorkerPool& pool, const std::string& address,
                                  const Backend& backend);

}  // namespace rpcrdma::relay
