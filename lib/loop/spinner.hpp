#pragma once

#include "base/types.hpp"

namespace rpcrdma::loop {

/// Decides how long to poll before sleeping: for as long as allowed while work keeps coming
/// within that time, and ever less while it does not.
class Spinner {
 public:
  /// The longest that any caller has allowed holds.
  void allow(Duration limit);

  /// Whether it would, after the next poll that finds nothing.
  [[nodiscard]] bool spins() const { return budget_ >= std::chrono::microseconds(1); }

  void on_work(Time now);
  /// After a poll that found nothing.
  bool keep_spinning(Time now);

 private:
  Duration limit_{};
  Duration budget_{};
  Time idle_since_ = never;
  bool gave_up_ = false;
};

}  // namespace rpcrdma::loop
