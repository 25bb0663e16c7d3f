// The verbs fabric: InfiniBand, RoCE and iWARP devices, through libibverbs and librdmacm.
#pragma once

#include "fabric/fabric.hpp"

namespace rpcrdma::fabric::verbs {

/// Whether `local` is an address of an RDMA device; for a wildcard, whether any device is up.
bool has_device_at(const Address& local);

/// Whether RLIMIT_MEMLOCK has room for one connection with these pools, on some device. Adapters
/// lock their queues too, and only trying tells how much.
bool can_lock_connection(const Config& config, MutableBytes pools);

/// Both throw Failure.
std::unique_ptr<Endpoint> dial(const Address& server, const std::optional<Address>& source,
                               const Config& config);
std::unique_ptr<Listener> listen(const Address& address, const Config& config);

}  // namespace rpcrdma::fabric::verbs
