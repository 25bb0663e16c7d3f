// The process's RDMA listeners. Each stands beside one or more of the program's TCP sockets, is
// shared by all programs and versions, and admits only the peers that one of those sockets would.
#pragma once

#include "preload/tcp_listener.hpp"
#include "tirpc/listener.hpp"

namespace rpcrdma::preload {

using Offer = tirpc::Listener::Offer;

/// Serves RDMA at `scope` for as long as `socket` accepts peers. Throws Failure.
void add_listener(const Scope& scope, const TcpListener& socket, Offer offer);

/// For a TCP connection that was accepted at `local`. 0 if its socket has no RDMA beside it.
std::uint16_t rdma_port_beside(const Address& local);

/// Removes the entries in rpcbind.
void withdraw_offer(Offer offer);

/// libtirpc has begun or ceased to watch `descriptor`, which may be any. Throws Failure.
void on_registration(int descriptor, bool registered);

}  // namespace rpcrdma::preload
