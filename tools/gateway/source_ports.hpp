// Connects the gateway to its server, each time from another port.
#pragma once

#include "relay/port_queue.hpp"
#include "tcp.hpp"

namespace rpcrdma::gateway {

/// Shared by all threads.
class SourcePorts : Immovable {
 public:
  struct Connection {
    relay::PortQueue::Lease port;
    /// Closing it resets the connection.
    Descriptor socket;
  };

  /// Throws Failure.
  explicit SourcePorts(bool reserved);

  /// Begins to connect. Throws Failure.
  Connection connect(const Address& server);

 private:
  bool is_reserved_;
  relay::PortQueue ports_;
};

}  // namespace rpcrdma::gateway
