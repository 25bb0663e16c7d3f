#include "memory/budget.hpp"

#include <linux/capability.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace rpcrdma::memory {

namespace {

bool may_lock_anything() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return ::syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[0].effective & 1U << CAP_IPC_LOCK) != 0;
}

}  // namespace

Area::~Area() {
  if (budget_ != nullptr) {
    const std::lock_guard lock(budget_->mutex_);
    hook_.unlink();
  }
}

Budget& Budget::of_process() {
  // Never destroyed: other threads may go on calling while the process exits.
  static std::atomic<Budget*> current = [] {
    // What a child inherits is its parent's to unregister, and may be locked for ever.
    ::pthread_atfork(nullptr, nullptr,
                     [] { current = std::make_unique<Budget>(SIZE_MAX).release(); });
    return std::make_unique<Budget>(SIZE_MAX).release();
  }();
  Budget& budget = *current;
  // A program may raise its limit at any time.
  if (rlimit limit{}; ::getrlimit(RLIMIT_MEMLOCK, &limit) == 0) {
    budget.limit = limit.rlim_cur == RLIM_INFINITY ? SIZE_MAX : limit.rlim_cur;
  }
  budget.exempt = may_lock_anything();
  return budget;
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

}  // namespace rpcrdma::memory
