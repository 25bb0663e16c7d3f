#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <mutex>

#include "base/list.hpp"
#include "fabric/fabric.hpp"
#include "memory/memlock.hpp"
#include "memory/wait_queue.hpp"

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

  /// Brings `limit`, `exempt` and `uncounted` up to date.
  void measure();
  /// The locked memory that a server keeps free of connections, for the chunks of their calls.
  [[nodiscard]] std::size_t chunk_reserve() const;

  /// All the bulk memory that is mapped or promised.
  [[nodiscard]] std::size_t bulk() const { return claimed[0] + claimed[1] + idle + slack; }

  /// A call has given memory back, locked or not.
  void wake_waiters() {
    for (std::array<WaitQueue, 2>* queues : {&claim_queues, &lock_queues}) {
      std::ranges::for_each(*queues, &WaitQueue::wake_next);
    }
  }
  [[nodiscard]] bool has_claim_waiters() const {
    return awaited_overdrafts != 0 || !std::ranges::all_of(claim_queues, &WaitQueue::empty);
  }

  /// Gives `area` its registration, and leaves it held.
  void keep(Area& area, Registration registration, const void* owner);
  /// Unregisters the areas that are not held: those of `owner`, or everybody's for null.
  void shed(const void* owner);

  /// Empty if `limit` is fixed, and our own count is all there is.
  std::function<Memlock()> ask_kernel;
  std::atomic<std::size_t> limit;
  /// With CAP_IPC_LOCK, the kernel does not apply the limit.
  std::atomic<bool> exempt{false};
  /// Bytes locked for the life of a connection.
  std::atomic<std::size_t> lasting{0};
  /// Bytes locked for calls, or kept for the next ones.
  std::atomic<std::size_t> passing{0};
  /// Bytes that the kernel counts beside those two: adapters' queues, and other libraries' memory.
  std::atomic<std::size_t> uncounted{0};
  /// The most that a server has had to lock for one call.
  std::atomic<std::size_t> largest_chunks{0};
  /// For locked memory, by Role.
  std::array<WaitQueue, 2> lock_queues;

  // Bulk memory, locked or not.
  /// For calls in progress, by Quota::Side.
  std::array<std::atomic<std::size_t>, 2> claimed{};
  std::array<WaitQueue, 2> claim_queues;
  /// How many of those claims went beyond a limit.
  std::array<std::atomic<std::size_t>, 2> overdrafts{};
  std::atomic<std::size_t> awaited_overdrafts{0};
  /// Kept in pools for later calls.
  std::atomic<std::size_t> idle{0};
  /// By how much the blocks in use are bigger than was asked for.
  std::atomic<std::size_t> slack{0};

 private:
  friend class Area;

  std::mutex mutex_;
  List<Area, &Area::hook_> areas_;
};

/// Budget::of_process(), as a fabric sees it.
fabric::LockedMemory locked_memory_of_process();

}  // namespace rpcrdma::memory
