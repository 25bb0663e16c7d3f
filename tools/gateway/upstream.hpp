#pragma once

#include <optional>

#include "relay/stream.hpp"
#include "source_ports.hpp"

namespace rpcrdma::gateway {

/// The TCP server behind an RDMA front.
struct Server {
  std::vector<Address> addresses;
  bool proxy;
  SourcePorts ports;
};

/// One RDMA peer's connection to that server.
class Upstream final : public relay::Stream {
 public:
  Upstream(Server& server, const rpcrdma_info& info)
      : server_(server), peer_(info.peer), local_(info.local) {}

  [[nodiscard]] int socket() const override { return lease_ ? lease_->socket() : -1; }
  bool open(const rpcrdma_request& first) override;
  void note(const rpcrdma_request& request) override { lease_->note(request); }

 private:
  bool try_address(const Address& address, const rpcrdma_request& first);
  void introduce_peer() const;

  Server& server_;
  Address peer_;
  Address local_;
  std::size_t address_ = 0;
  std::optional<SourcePorts::Lease> lease_;
};

}  // namespace rpcrdma::gateway
