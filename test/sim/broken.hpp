// For the copy of the library that test/sim/mutations builds.
#pragma once

#include <cstdlib>
#include <string>

/// Whether RPCRDMA_TEST_BREAK names that break.
inline bool is_broken(int number) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  static const int chosen = std::stoi(std::getenv("RPCRDMA_TEST_BREAK"));
  return number == chosen;
}
