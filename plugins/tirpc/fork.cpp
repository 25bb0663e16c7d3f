#include "tirpc/fork.hpp"

#include <atomic>
#include <new>

namespace rpcrdma::tirpc {
namespace {

/// Number of fork() calls since the library was loaded. The child increments it.
unsigned forks = 0;
constinit std::atomic<unsigned> begun{0};
[[maybe_unused]] const int fork_counter =
    ::pthread_atfork([] { ++begun; }, nullptr, [] { ++forks; });

}  // namespace

ForkDetector::ForkDetector() : forks_(forks) {}

bool ForkDetector::has_forked() const {
  return forks_ != forks;
}

unsigned forks_begun() {
  return begun.load(std::memory_order_relaxed);
}

void abandon(const void* object) noexcept {
  struct Kept {
    const void* object;
    const Kept* older;
  };
  static constinit std::atomic<Kept*> newest;
  if (auto* kept = new (std::nothrow) Kept{object, nullptr}) {
    kept->older = newest.exchange(kept);
  }
}

}  // namespace rpcrdma::tirpc
