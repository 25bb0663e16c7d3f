#pragma once

#include <vector>

#include "base/address.hpp"

namespace rpcrdma::gateway {

/// Version 2 of HAProxy's PROXY protocol: says whose TCP connection this one stands for.
std::vector<std::uint8_t> proxy_header(const Address& source, const Address& destination);

}  // namespace rpcrdma::gateway
