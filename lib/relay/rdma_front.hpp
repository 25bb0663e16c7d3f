// Accepts RDMA clients, and gives each a relay to a server.
#pragma once

#include <functional>

#include "relay/crew.hpp"
#include "relay/stream.hpp"

namespace rpcrdma::relay {

/// Makes the stream for a new connection, on any worker's thread. It may throw Failure.
using StreamFactory = std::function<std::unique_ptr<Stream>(const rpcrdma_info&)>;

/// Listens for a crew that has not started yet, and returns the listener's info. Throws Failure.
rpcrdma_info open_rdma_front(Crew& crew, const std::string& address, const StreamFactory& factory);

}  // namespace rpcrdma::relay
