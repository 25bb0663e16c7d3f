// Both ends of the protocol on the simulated fabric, under a schedule that a seed decides: sizes,
// layouts, options, delays, timeouts, cancellations, disconnects and failing fabric calls.
#pragma once

#include <cstdint>
#include <stdexcept>

namespace rpcrdma::sim {

/// what() starts with the name of the invariant.
struct Broken : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// What schedules have done, so that one can tell that they did something.
struct Tally {
  std::uint64_t replies = 0;
  std::uint64_t timeouts = 0;
  std::uint64_t cancellations = 0;
  std::uint64_t other_failures = 0;
  std::uint64_t callbacks = 0;
  std::uint64_t reconnects = 0;
  std::uint64_t retransmits = 0;
  std::uint64_t probes = 0;
  std::uint64_t memory_waits = 0;
  /// Of every outcome and its time.
  std::uint64_t digest = 0;
};

/// Throws Broken.
void simulate(std::uint64_t seed, Tally& tally);

}  // namespace rpcrdma::sim
