#include "tirpc/fork.hpp"

#include <pthread.h>

#include <atomic>
#include <new>

namespace rpcrdma::tirpc {
namespace {

/// How many lie between this process and the first to ask. It changes only while there is one
/// thread.
unsigned forks = 0;

}  // namespace

Birthplace::Birthplace() : forks_(forks) {
  [[maybe_unused]] static const int counting = ::pthread_atfork(nullptr, nullptr, [] { ++forks; });
}

bool Birthplace::is_elsewhere() const {
  return forks_ != forks;
}

void abandon(const void* object) noexcept {
  struct Kept {
    const void* object;
    const Kept* older;
  };
  static std::atomic<Kept*> newest;
  if (auto* kept = new (std::nothrow) Kept{object, nullptr}) {
    kept->older = newest.exchange(kept);
  }
}

}  // namespace rpcrdma::tirpc
