// The descriptors that programs see are not our connections. Under rpcrdma-run, getsockname() and
// getpeername() answer for them from here.
#pragma once

#include <optional>

#include "base/address.hpp"
#include "base/types.hpp"

namespace rpcrdma::tirpc {

/// Names a descriptor for as long as it exists.
class SocketNames : Immovable {
 public:
  struct Ends {
    Address local;
    Address peer;
  };

  SocketNames(int descriptor, const Ends& ends);
  ~SocketNames();

  static std::optional<Ends> of(int descriptor);

 private:
  int descriptor_;
};

}  // namespace rpcrdma::tirpc
