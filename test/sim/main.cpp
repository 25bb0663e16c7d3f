// simulate COUNT [FIRST_SEED]: runs that many schedules, and names the seed of one that fails.
#include <fmt/format.h>
#include <malloc.h>

#include <span>

#include "base/text.hpp"
#include "sim/simulation.hpp"

namespace rpcrdma::sim {
namespace {

/// Enough for everything in a Tally to happen.
constexpr std::uint64_t sizeable = 1000;

int run(std::uint64_t count, std::uint64_t first) {
  Tally tally;
  for (std::uint64_t seed = first; seed != first + count; ++seed) {
    try {
      simulate(seed, tally);
      if (seed % 100 == 0) {
        Tally once;
        Tally again;
        simulate(seed, once);
        simulate(seed, again);
        if (once.digest != again.digest) {
          throw Broken("replay: the same seed ran differently");
        }
      }
    } catch (const Broken& broken) {
      fmt::print("{}\nTo replay it: simulate 1 {}\n", broken.what(), seed);
      return 1;
    }
  }

  bool thorough = true;
  fmt::print("{} schedules", count);
  for (const auto& [name, value] : {std::pair{"replies", tally.replies},
                                    {"timeouts", tally.timeouts},
                                    {"cancellations", tally.cancellations},
                                    {"other failures", tally.other_failures},
                                    {"callbacks", tally.callbacks},
                                    {"reconnects", tally.reconnects},
                                    {"retransmits", tally.retransmits},
                                    {"detours", tally.detours},
                                    {"superseded connections", tally.superseded},
                                    {"late Sends", tally.late_sends},
                                    {"probes", tally.probes},
                                    {"memory waits", tally.memory_waits},
                                    {"kept replies", tally.kept_replies},
                                    {"steady passes", tally.steady_passes}}) {
    fmt::print(", {} {}", value, name);
    thorough &= value != 0;
  }
  fmt::print("\n");
  return thorough || count < sizeable ? 0 : 1;
}

}  // namespace
}  // namespace rpcrdma::sim

int main(int argc, char** argv) {  // NOLINT(*-exception-escape)
  const std::span arguments(argv, static_cast<std::size_t>(argc));
  const auto count = rpcrdma::parse_number(argc > 1 ? arguments[1] : "");
  const auto first = rpcrdma::parse_number(argc > 2 ? arguments[2] : "1");
  if (!count || !first) {
    fmt::print(stderr, "Usage: simulate COUNT [FIRST_SEED]\n");
    return 2;
  }
  ::mallopt(M_TRIM_THRESHOLD, 1 << 28);  // NOLINT(concurrency-mt-unsafe)
  ::mallopt(M_MMAP_THRESHOLD, 1 << 24);  // NOLINT(concurrency-mt-unsafe)
  return rpcrdma::sim::run(*count, *first);
}
