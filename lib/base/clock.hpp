#pragma once

#include <ctime>

#include "base/types.hpp"

namespace rpcrdma {

/// steady_clock::now(), without the call into the C++ library.
inline Time read_clock() {
  timespec time;  // NOLINT(*-member-init)
  ::clock_gettime(CLOCK_MONOTONIC, &time);
  return Time(std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec));
}

}  // namespace rpcrdma
