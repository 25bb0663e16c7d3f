// What RDMA devices this host has. It is compiled into rdma_rpcping, not into the library.
#pragma once

#include <string>
#include <vector>

#include "base/address.hpp"

namespace rpcrdma::fabric::verbs {

struct Device {
  std::string name;
  /// "InfiniBand", "RoCE" or "iWARP"; empty if the device cannot be opened.
  std::string network;
  /// Those by which the connection manager finds it.
  std::vector<Address> addresses;
  bool has_reliable_connections = true;
  /// Whether its type-2 memory windows work. False if it has no address.
  bool windows = false;
  /// Why we cannot use it, and the remedy; or empty.
  std::string obstacle;
};

/// Includes the devices that only the kernel knows.
std::vector<Device> survey();

}  // namespace rpcrdma::fabric::verbs
