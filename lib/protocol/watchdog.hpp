// Finds a peer that has died or stalled.
//
// It counts ticks in which nothing moved, and does not compare times. So the fast path reads no
// clock for it, and a spell in which nobody polled this end is not held against the peer.
#pragma once

#include "protocol/requester.hpp"
#include "protocol/responder.hpp"

namespace rpcrdma::protocol {

class Watchdog {
 public:
  Watchdog(Resources& resources, Requester& requester, Responder& responder);

  /// Something came from the peer.
  void hear() { heard_ = true; }
  /// Sets the next tick, if the peer owes us anything.
  Time next_due(Time now);
  /// True if it was time for a tick, which may have queued a probe or failed the connection.
  bool keep_time(Time now);
  void reset();
  /// Whether a call could be sent without next_due() having to be asked.
  [[nodiscard]] bool is_ready() const { return due_ != never || !resources_.credits.probes(); }

 private:
  void watch_transfers();
  void watch_replies();
  void watch_resends();

  Resources& resources_;
  Requester& requester_;
  Responder& responder_;
  Duration interval_;
  Time due_ = never;
  bool heard_ = false;
  Duration silent_for_{};
  std::optional<memory::SendQueue::Ticket> oldest_;
  std::uint64_t strides_ = 0;
  Duration stalled_for_{};
  std::uint64_t oldest_resend_ = 0;
  Duration resent_for_{};
};

}  // namespace rpcrdma::protocol
