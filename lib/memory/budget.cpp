#include "memory/budget.hpp"

#include <algorithm>

#include "base/per_process.hpp"

namespace rpcrdma::memory {
namespace {

std::unique_ptr<Budget> make_process_budget() {
  auto budget = std::make_unique<Budget>(SIZE_MAX);
  budget->ask_kernel = Memlock::of_process;
  return budget;
}

}  // namespace

Area::~Area() {
  if (budget_ != nullptr) {
    const std::lock_guard lock(budget_->mutex_);
    hook_.unlink();
  }
}

Budget& Budget::of_process() {
  return PerProcess<make_process_budget>::get();
}

void Budget::measure() {
  if (!ask_kernel) {
    return;
  }
  const std::size_t ours_before = lasting + passing;
  const Memlock kernel = ask_kernel();
  const std::size_t ours = std::max(ours_before, lasting + passing);  // other threads go on
  limit = kernel.limit;
  exempt = kernel.exempt;
  uncounted = kernel.pinned - std::min(kernel.pinned, ours);
}

std::size_t Budget::chunk_reserve() const {
  // Linux's client moves 1 MiB in a call.
  const std::size_t largest = std::max(largest_chunks.load(), mib);
  return std::max(limit / 4, std::min(largest + 512 * kib, std::max(limit / 2, 1536 * kib)));
}

void Budget::keep(Area& area, Registration registration, const void* owner) {
  const std::lock_guard lock(mutex_);
  area.budget_ = this;
  area.registration_ = std::move(registration);
  area.owner_ = owner;
  area.holds_ = 1;
  areas_.push_back(area);
}

void Budget::shed(const void* owner) {
  const std::lock_guard lock(mutex_);
  for (auto each = areas_.begin(); each != areas_.end();) {
    Area& area = *each++;
    std::size_t unheld = 0;
    if ((owner == nullptr || area.owner_ == owner) &&
        area.holds_.compare_exchange_strong(unheld, Area::unregistered)) {
      area.registration_ = {};
      area.hook_.unlink();
    }
  }
}

fabric::LockedMemory locked_memory_of_process() {
  const auto limit = [] {
    const Memlock memlock = Memlock::of_process();
    return memlock.exempt ? SIZE_MAX : memlock.limit;
  };
  return {limit, [] { Budget::of_process().shed(nullptr); }};
}

}  // namespace rpcrdma::memory
