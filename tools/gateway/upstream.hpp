#pragma once

#include <rpcrdma/transport.h>

#include "relay/stream.hpp"
#include "source_ports.hpp"

namespace rpcrdma::gateway {

/// The TCP server behind an RDMA front.
struct Server {
  std::vector<Address> addresses;
  /// Its addresses share this.
  Duration connect_timeout;
  bool proxy;
  SourcePorts ports;
};

/// One RDMA peer's connection to that server.
class Upstream final : public relay::Stream {
 public:
  Upstream(Server& server, const rpcrdma_info& info)
      : server_(server), peer_(info.peer), local_(info.local) {}

  [[nodiscard]] int socket() const override { return connection_.socket.get(); }
  bool open(relay::Waker relay) override;
  [[nodiscard]] Time retry_at() const override { return give_up_at_; }
  bool deliver_after_close() override;

 private:
  bool try_address(const Address& address);
  void introduce_peer() const;

  Server& server_;
  Address peer_;
  Address local_;
  std::size_t address_ = 0;
  /// When the next address gets its turn.
  Time give_up_at_ = never;
  SourcePorts::Connection connection_;
};

}  // namespace rpcrdma::gateway
