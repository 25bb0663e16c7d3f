#pragma once

#include "report.hpp"

namespace rpcrdma::rpcping {

/// Makes the calls on a connection of their own, to the first of the servers that takes one.
Report measure(const Settings& settings, std::span<const Address> servers);

}  // namespace rpcrdma::rpcping
