// Hands Ganesha connections that look as if its own NFS listener had accepted them.
//
// Each is a socket pair. Ganesha has no interface for transports, and its backchannel writes to a
// descriptor, so nothing less than a real socket will do.
#pragma once

#include <rpcrdma/transport.h>

#include <deque>
#include <memory>

#include "base/address.hpp"
#include "relay/port_queue.hpp"
#include "relay/stream.hpp"

struct svc_xprt;

namespace rpcrdma::ganesha {

/// Only for the version of libntirpc that the module was built for.
class NfsListener {
 public:
  /// The arguments and the result of the svc_vc_ncreatef() that made Ganesha's listener.
  struct Creation {
    int socket;
    unsigned send_size;
    unsigned receive_size;
    svc_xprt* transport;
  };

  /// Keeps the transport for as long as the process lives. Throws Failure.
  NfsListener(const Creation& creation, bool resvport);

  /// Once Ganesha can serve, and before the first stream. Returns a line for the log.
  std::string choose_route();

  [[nodiscard]] const Address& address() const { return address_; }
  [[nodiscard]] bool is_ipv6_only() const;
  /// For any thread. Ganesha hears of the connection with its first call. Throws Failure.
  [[nodiscard]] std::unique_ptr<relay::Stream> stream_for(const rpcrdma_info& info);

 private:
  class SocketPair;

  [[nodiscard]] Address as_accepted(const Address& address, std::uint16_t port) const;

  Creation creation_;
  Address address_;
  bool has_bypass_ = false;
  std::uint32_t channel_ = 0;
  /// A client's address picks the queue. No socket has these ports, so each queue has them all.
  std::deque<relay::PortQueue> ports_;
};

}  // namespace rpcrdma::ganesha
