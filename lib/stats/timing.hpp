#pragma once

#include "base/types.hpp"

namespace rpcrdma::stats {

/// What a call keeps from its beginning to its end, for the mean time of its procedure.
struct Timing {
  Time began;
  /// How many calls it stands for; 0 if it is not timed.
  std::uint32_t weight = 0;
};

}  // namespace rpcrdma::stats
