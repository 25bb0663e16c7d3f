// A program's event loop holds the open file of its socket, so that can be neither swapped nor
// stood in for. Connected to itself, the socket is always writable, and readable when we say so.
#pragma once

#include <utility>

#include "base/descriptor.hpp"

namespace rpcrdma::preload {

class LoopedSocket {
 public:
  /// Drops the connection of a TCP socket, and connects it to itself. Throws Failure, and leaves
  /// the socket alone, if this host does not allow that.
  static void loop(int socket);

  /// For one that has been looped.
  explicit LoopedSocket(KnownFile socket) : socket_(std::move(socket)) {}

  [[nodiscard]] bool is_rung() const { return is_rung_; }
  void ring();
  void silence();

 private:
  KnownFile socket_;
  bool is_rung_ = false;
};

}  // namespace rpcrdma::preload
