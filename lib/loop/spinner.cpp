#include "loop/spinner.hpp"

#include <algorithm>

namespace rpcrdma::loop {
namespace {

using namespace std::chrono_literals;

constexpr int max_balance = 256;
/// However long a thread was preempted, that counts as this many spins that ran out.
constexpr int max_losses_at_once = 16;
constexpr int max_pause_factor = 256;
constexpr Duration max_pause = 500ms;

constexpr Duration min_adapted_limit = 200us;
constexpr Duration max_adapted_limit = 5ms;
/// A spin has to outlast the wake-up of a peer that sleeps, and its answer. Fetching the event is
/// the one step of a wake-up that a loop can time; the whole takes 15 to 50 times as long.
constexpr int fetches_per_limit = 200;

}  // namespace

void Spinner::allow(std::optional<Duration> limit) {
  if (limit) {
    fixed_limit_ = std::max(fixed_limit_, *limit);
  } else {
    adapted_limit_ = std::max(adapted_limit_, min_adapted_limit);
  }
}

/// Small steps towards each sample find the median, so a preempted fetch does no harm.
void Spinner::on_wake_up(Duration fetching) {
  if (adapts()) {
    const Duration step = adapted_limit_ / 8;
    adapted_limit_ =
        std::clamp(adapted_limit_ + (fetching * fetches_per_limit > adapted_limit_ ? step : -step),
                   min_adapted_limit, max_adapted_limit);
  }
}

bool Spinner::keep_spinning(Time now) {
  if (waiting_since_ == never) {
    waiting_since_ = now;
    is_spinning_ = spins(now);
  } else if (is_spinning_ && now - waiting_since_ >= limit()) {
    lose(now);
  }
  return is_spinning_;
}

[[gnu::noinline]] void Spinner::end_wait(Time now) {
  if (is_spinning_ && now - waiting_since_ >= limit()) {
    lose(now);
  } else if (is_spinning_ && ++balance_ >= max_balance) {
    balance_ = max_balance;
    pause_factor_ = 1;
  }
  waiting_since_ = never;
}

void Spinner::lose(Time now) {
  const Duration lost = std::min(now - waiting_since_, max_losses_at_once * limit());
  is_spinning_ = false;
  balance_ -= static_cast<int>(wins_per_loss * lost / limit());
  if (balance_ < 0) {
    balance_ = 0;
    paused_until_ = now + std::min(lost * pause_factor_, max_pause);
    pause_factor_ = std::min(4 * pause_factor_, max_pause_factor);
  }
}

}  // namespace rpcrdma::loop
