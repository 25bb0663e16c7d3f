// The kernel's notifications about links, addresses and RDMA devices.
#pragma once

#include <vector>

#include "base/descriptor.hpp"

namespace rpcrdma::platform {

/// Tells that something has changed, not what. The user then looks at the whole network, so a
/// notification that the kernel had to drop loses nothing. It needs no privilege.
class NetworkMonitor {
 public:
  /// Subscribes to what this process may hear. Throws Failure if a later attempt may succeed.
  NetworkMonitor();

  /// Readable after a notification.
  [[nodiscard]] std::vector<int> descriptors() const;
  /// Why some or all changes go unnoticed, or no error.
  [[nodiscard]] const Error& obstacle() const { return obstacle_; }
  /// Reads all notifications. True if a link, an address or an RDMA device may have changed.
  [[nodiscard]] bool take_changes() const noexcept;

 private:
  Descriptor subscribe(int protocol, unsigned groups, std::string_view subject);

  Error obstacle_;
  Descriptor devices_;
  Descriptor links_;
};

/// Whether a call that failed with `code` may succeed later though the network stays as it is.
bool is_temporary(Errc code);

}  // namespace rpcrdma::platform
