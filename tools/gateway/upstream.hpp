#pragma once

#include <rpcrdma/transport.h>

#include "host_name.hpp"
#include "relay/stream.hpp"
#include "source_ports.hpp"

namespace rpcrdma::gateway {

/// The TCP server behind an RDMA front.
struct TcpServer {
  /// Throws Failure.
  TcpServer(const std::string& host, std::uint16_t port, const Options& given)
      : options(given), name(host, port, given), ports(given.resvport) {}

  const Options& options;
  HostName name;
  SourcePorts ports;
};

/// One RDMA peer's connection to that server.
class Upstream final : public relay::Stream {
 public:
  Upstream(TcpServer& server, const rpcrdma_info& info)
      : server_(server), peer_(info.peer), local_(info.local) {}

  [[nodiscard]] int socket() const override { return connection_.socket.get(); }
  bool open(relay::Waker relay) override;
  [[nodiscard]] Time retry_at() const override { return give_up_at_; }
  bool deliver_after_close() override;

 private:
  bool try_address(const Address& address, Time now);
  void send_proxy_header() const;

  TcpServer& server_;
  Address peer_;
  Address local_;
  /// They share `connect_timeout`.
  std::vector<Address> addresses_;
  std::size_t address_ = 0;
  /// When the next address gets its turn.
  Time give_up_at_ = never;
  SourcePorts::Connection connection_;
};

}  // namespace rpcrdma::gateway
