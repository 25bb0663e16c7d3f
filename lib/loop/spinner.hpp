#pragma once

#include <algorithm>
#include <optional>

#include "base/types.hpp"

namespace rpcrdma::loop {

/// Decides whether a loop that has nothing to do polls on or sleeps.
///
/// A spin wins if work comes within the limit, and loses if it runs out or the thread is preempted.
/// When the losses outweigh the wins, spinning pauses for a multiple of the time that was lost. The
/// multiple grows from pause to pause, and starts over once spinning has paid for a while.
class Spinner {
 public:
  /// Without a `limit`, that follows what a wake-up costs. The longest that is allowed holds.
  void allow(std::optional<Duration> limit);
  [[nodiscard]] Duration limit() const { return std::max(fixed_limit_, adapted_limit_); }

  /// Whether a wait that began `now` would spin.
  [[nodiscard]] bool spins(Time now) const { return limit() != Duration{} && now >= paused_until_; }

  /// After a poll that found nothing.
  bool keep_spinning(Time now);
  [[nodiscard]] Duration waited(Time now) const { return now - waiting_since_; }
  void on_work(Time now) {
    if (waiting_since_ != never) {
      end_wait(now);
    }
  }

  [[nodiscard]] bool adapts() const { return adapted_limit_ != Duration{}; }
  /// How long it took, after a sleep, to fetch the event that ended it.
  void on_wake_up(Duration fetching);

 private:
  /// A spin that runs out cancels this many wins.
  static constexpr int wins_per_loss = 8;

  void end_wait(Time now);
  void lose(Time now);

  Duration fixed_limit_{};
  Duration adapted_limit_{};
  Time waiting_since_ = never;
  bool is_spinning_ = false;
  /// Wins less losses. A new loop can afford those of its handshake.
  int balance_ = 4 * wins_per_loss;
  int pause_factor_ = 1;
  Time paused_until_;
};

}  // namespace rpcrdma::loop
