#pragma once

#include <dlfcn.h>

namespace rpcrdma::test {

/// The function of rdma-core that `ours` hides.
template <auto ours>
auto theirs(const char* name, const char* version) {
  return reinterpret_cast<decltype(ours)>(::dlvsym(RTLD_NEXT, name, version));
}

}  // namespace rpcrdma::test
