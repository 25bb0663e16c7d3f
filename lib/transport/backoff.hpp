#pragma once

#include <algorithm>
#include <random>
#include <utility>

#include "base/types.hpp"

namespace rpcrdma::transport {

/// The pauses between attempts to reconnect: none at first, then doubling up to a bound. Each is
/// shortened at random, so that the clients of a server that restarts do not come all at once.
class Backoff {
 public:
  static constexpr Duration shortest = std::chrono::milliseconds(20);
  static constexpr Duration longest = std::chrono::seconds(2);

  explicit Backoff(std::uint32_t seed) : random_(seed) {}

  Duration next() {
    const Duration full = std::exchange(pause_, std::clamp(2 * pause_, shortest, longest));
    return Duration(std::uniform_int_distribution(full.count() / 2, full.count())(random_));
  }
  void reset() { pause_ = {}; }

 private:
  std::minstd_rand random_;
  Duration pause_{};
};

}  // namespace rpcrdma::transport
