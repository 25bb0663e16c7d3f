// What the connection manager's events and errors mean.
#pragma once

#include <vector>

#include "fabric/verbs/objects.hpp"

namespace rpcrdma::fabric::verbs {

/// For the errno value of one of librdmacm's calls.
Error error_of_call(int number);
/// For an event that ends a connection, or the attempt to make one.
Error error_of(const rdma_cm_event& event);

/// A copy, because the event's own does not outlive it.
std::vector<std::byte> private_data_of(const rdma_cm_event& event);

}  // namespace rpcrdma::fabric::verbs
