#pragma once

#include <unistd.h>

#include <cstddef>

namespace rpcrdma {

/// 4 KiB on x86-64; on arm64 and POWER it can be 64 KiB.
inline std::size_t page_size() {
  return static_cast<std::size_t>(::getpagesize());
}

}  // namespace rpcrdma
