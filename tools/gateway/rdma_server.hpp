#pragma once

#include <list>

#include "host_name.hpp"
#include "relay/worker_pool.hpp"

namespace rpcrdma::gateway {

/// The RDMA server behind a TCP front. The table's connect() would look names up on a worker's
/// thread, so it is given all of them in numbers: the server's, and those in `addresses` and
/// `bind`.
class RdmaServer {
 public:
  /// Throws Failure.
  RdmaServer(const HostPort& server, const relay::Settings& settings);

  // As in HostName, for all the names.
  void refresh(Time now) noexcept;
  bool is_worth_waiting(Time now);

  // The arguments of connect().
  std::string address();
  std::string options();

 private:
  const relay::Settings& settings_;
  /// The server, then those of `addresses`, then those of `bind`.
  std::list<HostName> hosts_;
};

}  // namespace rpcrdma::gateway
