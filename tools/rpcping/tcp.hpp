// The same calls over plain TCP (RFC 5531, section 11), for a sweep to compare with. Both ends use
// blocking sockets, and work on one call at a time.
#pragma once

#include "report.hpp"

namespace rpcrdma::rpcping {

/// Returns the port. A thread serves one peer at a time there until the process ends.
std::uint16_t serve_on_tcp(const Settings& settings);

Report measure_on_tcp(const Settings& settings, const Address& server);

}  // namespace rpcrdma::rpcping
