// The built-in fabric: iWARP (RFC 5040, 5041, 5044, 6581) on a plain TCP socket.
#pragma once

#include "fabric/fabric.hpp"

namespace rpcrdma::fabric::iwarp {

/// Both throw Failure.
std::unique_ptr<Endpoint> dial(const Address& server, const std::optional<Address>& source,
                               const Config& config);
std::unique_ptr<Listener> listen(const Address& address, const Config& config);

}  // namespace rpcrdma::fabric::iwarp
