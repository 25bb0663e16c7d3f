// Not part of the API.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>

namespace rpcrdma::detail {

/// As std::mutex, but inline while nobody waits for it: a call takes it five times, at its two
/// ends.
class Mutex {
 public:
  void lock() noexcept {
    if (state_.exchange(State::held, std::memory_order_acquire) != State::free) [[unlikely]] {
      wait();
    }
  }

  void unlock() noexcept {
    if (state_.exchange(State::free, std::memory_order_release) == State::wanted) [[unlikely]] {
      futex(FUTEX_WAKE_PRIVATE, 1);
    }
  }

 private:
  enum class State : std::uint32_t { free, held, wanted };  // NOLINT(*-enum-size): as a futex

  /// Whoever has overwritten `wanted` in lock() puts it back here, so no sleeper is forgotten.
  [[gnu::noinline]] void wait() noexcept {
    while (state_.exchange(State::wanted, std::memory_order_acquire) != State::free) {
      futex(FUTEX_WAIT_PRIVATE, static_cast<int>(State::wanted));
    }
  }

  [[gnu::noinline]] void futex(int operation, int value) noexcept {
    ::syscall(SYS_futex, &state_, operation, value, nullptr);
  }

  std::atomic<State> state_ = State::free;
};

}  // namespace rpcrdma::detail
