#pragma once

#include <rpcrdma/transport.h>

#include "relay/shortcut.hpp"

namespace rpcrdma::relay {

/// Owns the non-blocking socket at the other side of a relay.
class Stream : Immovable {
 public:
  virtual ~Stream() = default;

  [[nodiscard]] virtual int socket() const = 0;
  /// Connects to a server, once there is a first call for it. It is tried again whenever socket()
  /// signals, which may be another each time, until it returns true. Throws Failure.
  virtual bool open(const rpcrdma_request& /*first*/) { return true; }
  /// Sees each request that has been written.
  virtual void note(const rpcrdma_request& /*request*/) {}
  /// Null if it has none. It lasts as long as the stream.
  virtual Shortcut* shortcut() { return nullptr; }
};

}  // namespace rpcrdma::relay
