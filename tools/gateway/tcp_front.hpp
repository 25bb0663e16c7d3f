// Accepts TCP clients, and gives each a relay to an RDMA server.
#pragma once

#include "relay/worker_pool.hpp"

namespace rpcrdma::gateway {

/// Listens on `addresses` for a pool that has not started yet. Returns the first, with its port.
/// Throws Failure.
Address open_tcp_front(relay::WorkerPool& pool, const std::vector<Address>& addresses,
                       const HostPort& server);

}  // namespace rpcrdma::gateway
