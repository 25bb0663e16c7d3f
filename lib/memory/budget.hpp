#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "base/list.hpp"
#include "fabric/fabric.hpp"

namespace rpcrdma::memory {

/// A share in one of a budget's sums.
class Charge {
 public:
  Charge() = default;
  Charge(std::atomic<std::size_t>& sum, std::size_t amount) : sum_(&sum), amount_(amount) {
    sum += amount;
  }
  Charge(const Charge&) = delete;
  Charge(Charge&& other) noexcept
      : sum_(std::exchange(other.sum_, nullptr)), amount_(other.amount_) {}
  Charge& operator=(const Charge&) = delete;
  Charge& operator=(Charge&& other) noexcept {
    std::swap(sum_, other.sum_);
    std::swap(amount_, other.amount_);
    return *this;
  }
  ~Charge() {
    if (sum_ != nullptr) {
      *sum_ -= amount_;
    }
  }

 private:
  std::atomic<std::size_t>* sum_ = nullptr;
  std::size_t amount_ = 0;
};

struct Registration {
  Charge charge;
  std::unique_ptr<fabric::Region> region;
};

class Budget;

/// Memory that is known to stay mapped, so that its registration can be kept between uses.
/// While it is not held, any thread that is short of memory may take the registration away.
class Area : Immovable {
 public:
  explicit Area(MutableBytes bytes) : bytes_(bytes) {}
  ~Area();

  [[nodiscard]] MutableBytes bytes() const { return bytes_; }

  /// False if it is not registered.
  bool hold() {
    std::size_t holds = holds_.load();
    return holds != unregistered && holds_.compare_exchange_strong(holds, holds + 1);
  }
  void let_go() { --holds_; }
  [[nodiscard]] bool is_held() const {
    const std::size_t holds = holds_.load();
    return holds != 0 && holds != unregistered;
  }
  /// While it is held.
  [[nodiscard]] const fabric::Region* region() const { return registration_.region.get(); }

 private:
  friend class Budget;
  static constexpr std::size_t unregistered = SIZE_MAX;

  MutableBytes bytes_;
  std::atomic<std::size_t> holds_{unregistered};
  Budget* budget_ = nullptr;
  // The budget's mutex guards these.
  Registration registration_;
  const void* owner_ = nullptr;
  ListHook hook_;
};

/// What all connections of a process have locked. The kernel enforces the limit, because only it
/// knows what else counts against it. Once it has refused, this frees what is idle anywhere, and
/// tells whether waiting can help.
class Budget : Immovable {
 public:
  explicit Budget(std::size_t bytes) : limit(bytes) {}

  /// Its limit is RLIMIT_MEMLOCK.
  static Budget& of_process();

  /// Gives `area` its registration, and leaves it held.
  void keep(Area& area, Registration registration, const void* owner);
  /// Unregisters the areas that are not held: those of `owner`, or everybody's for null.
  void shed(const void* owner);

  std::atomic<std::size_t> limit;
  /// With CAP_IPC_LOCK, the kernel does not apply the limit.
  std::atomic<bool> exempt{false};
  /// Bytes locked for the life of a connection.
  std::atomic<std::size_t> lasting{0};
  /// Bytes locked for calls, or kept for the next ones.
  std::atomic<std::size_t> passing{0};

  // Bulk memory, locked or not.
  /// For calls in progress, by Quota::Side.
  std::array<std::atomic<std::size_t>, 2> claimed{};
  /// Kept free for the call that is next.
  std::atomic<std::size_t> earmarked{0};
  /// Kept in pools for later calls.
  std::atomic<std::size_t> idle{0};

 private:
  friend class Area;

  std::mutex mutex_;
  List<Area, &Area::hook_> areas_;
};

}  // namespace rpcrdma::memory
