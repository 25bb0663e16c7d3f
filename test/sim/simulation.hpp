// A client and a server, from the transport layer down, on the simulated fabric. A seed decides the
// schedule: sizes, layouts, options, paths, delays, timeouts, cancellations, disconnects, links
// that are cut, restarts, addresses that change, and failing fabric calls.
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
  std::uint64_t detours = 0;
  std::uint64_t superseded = 0;
  std::uint64_t late_sends = 0;
  std::uint64_t probes = 0;
  std::uint64_t memory_waits = 0;
  std::uint64_t kept_replies = 0;
  /// Passes that moved a message, and needed no review.
  std::uint64_t steady_passes = 0;
  /// Of every outcome and its time.
  std::uint64_t digest = 0;
};

/// Throws Broken.
void simulate(std::uint64_t seed, Tally& tally);

}  // namespace rpcrdma::sim
