// Finds which of a listener's addresses the host has, and on which RDMA devices.
#pragma once

#include <list>
#include <span>
#include <string>
#include <vector>

#include "fabric/verbs/verbs.hpp"

namespace rpcrdma::platform {

/// Whether two addresses differ only in their ports.
bool is_same_host(const Address& one, const Address& other);

struct LocalAddress {
  Address address;
  /// The indexes of the network interfaces that have the address.
  std::vector<unsigned> interfaces{};
  /// False while the address is absent. True where netlink is forbidden.
  bool is_link_up = false;
  /// Whether any scan has found the link up since the address came to `device`.
  bool has_been_up = false;
  /// The RDMA device that has the address, or empty.
  std::string device{};
  bool is_on_iwarp_device = false;
};

struct NetworkState {
  /// Whether this process can use any RDMA device.
  bool has_devices = false;
  /// Why a device that the host has cannot be used, or no error.
  Error obstacle;
  /// The listener's own addresses. For a wildcard: the host's, but none if it has no devices.
  std::vector<LocalAddress> addresses;

  /// The state that results if RDMA devices are left out of account.
  static NetworkState without_devices(std::span<const Address> addresses);
};

class NetworkScanner {
 public:
  /// With an `interface`, a wildcard stands for the addresses of that interface alone. Throws
  /// Failure if a call failed for a reason that may pass, so that the state is unknown.
  NetworkState scan(std::span<const Address> addresses, const std::string& interface);

  /// Each has an edge when a device that a scan has found is removed. The removal of rxe or siw
  /// then waits for the next scan.
  [[nodiscard]] std::vector<int> descriptors() const;

 private:
  void find_device(LocalAddress& local);

  std::list<fabric::verbs::OpenDevice> devices_;
  std::vector<LocalAddress> last_addresses_;
};

}  // namespace rpcrdma::platform
