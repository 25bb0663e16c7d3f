#pragma once

#include "support/messages.hpp"

namespace rpcrdma::test {

/// As we send it: with a grant of 16, and as long as the shortest message that FreeBSD takes.
inline Buffer err_chunk(std::uint32_t xid) {
  return words({xid, 1, 16, 4, 2, 0, 0, 0, 0});
}

}  // namespace rpcrdma::test
