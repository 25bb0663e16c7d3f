#include "loop/spinner.hpp"

#include <sched.h>

#include <algorithm>

namespace rpcrdma::loop {
namespace {

using namespace std::chrono_literals;

/// From here on, whoever we wait for may be waiting for this processor.
constexpr Duration yield_after = 15us;

bool has_one_processor() {
  cpu_set_t set{};
  return ::sched_getaffinity(0, sizeof set, &set) == 0 && CPU_COUNT(&set) == 1;
}

}  // namespace

void Spinner::allow(Duration limit) {
  if (limit > limit_ && !has_one_processor()) {
    budget_ = limit_ = limit;
  }
}

void Spinner::on_work(Time now) {
  if (gave_up_) {
    budget_ = now - idle_since_ <= limit_ ? limit_ : budget_ / 2;
  }
  idle_since_ = never;
  gave_up_ = false;
}

bool Spinner::keep_spinning(Time now) {
  idle_since_ = std::min(idle_since_, now);
  gave_up_ = now - idle_since_ >= budget_;
  if (!gave_up_ && now - idle_since_ >= yield_after) {
    ::sched_yield();
  }
  return !gave_up_;
}

}  // namespace rpcrdma::loop
