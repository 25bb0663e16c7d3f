// Accepts TCP clients, and gives each a relay to an RDMA server.
#pragma once

#include "relay/crew.hpp"
#include "server_name.hpp"

namespace rpcrdma::gateway {

/// Listens on `addresses` for a crew that has not started yet. Returns the first, with its port.
/// Throws Failure.
Address open_tcp_front(relay::Crew& crew, const std::vector<Address>& addresses, ServerName server);

}  // namespace rpcrdma::gateway
