#pragma once

#include <cstddef>
#include <cstdint>

namespace rpcrdma::memory {

/// What the kernel says about the locked memory of a process.
struct Memlock {
  /// RLIMIT_MEMLOCK.
  std::size_t limit = SIZE_MAX;
  /// With CAP_IPC_LOCK, the kernel does not apply the limit.
  bool exempt = false;
  /// All that counts against the limit, an adapter's queues too. 0 if that is not known.
  std::size_t pinned = 0;

  static Memlock of_process();
};

}  // namespace rpcrdma::memory
