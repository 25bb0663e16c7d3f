#pragma once

#include "relay/socket_bypass.hpp"
#include "relay/waker.hpp"

namespace rpcrdma::relay {

/// Owns the non-blocking socket at the other side of a relay. A stream to a server passes on
/// nothing more once it has been destroyed, except after deliver_after_close().
class Stream : Immovable {
 public:
  virtual ~Stream() = default;

  [[nodiscard]] virtual int socket() const = 0;
  /// Connects to a server, once there is a first call for it. It is tried again whenever socket()
  /// signals, which may be another each time, until it returns true. Throws Failure.
  virtual bool open(Waker /*relay*/) { return true; }
  /// When open() is to be tried again, even if socket() has not signalled.
  [[nodiscard]] virtual Time retry_at() const { return never; }
  /// Asks that what has been written still reach the server once this is gone. False if it cannot.
  virtual bool deliver_after_close() { return false; }
  /// Null if it has none. It lasts as long as the stream.
  virtual SocketBypass* bypass() { return nullptr; }
};

}  // namespace rpcrdma::relay
