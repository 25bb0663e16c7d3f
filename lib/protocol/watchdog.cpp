#include "protocol/watchdog.hpp"

namespace rpcrdma::protocol {
namespace {

constexpr int ticks_per_timeout = 4;

Duration shortest_timeout(const Resources& resources) {
  const Options& options = resources.options;
  return resources.credits.probes() ? std::min(options.stall_timeout, options.probe_interval)
                                    : options.stall_timeout;
}

}  // namespace

Watchdog::Watchdog(Resources& resources, Requester& requester, Responder& responder)
    : resources_(resources),
      requester_(requester),
      responder_(responder),
      interval_((shortest_timeout(resources) + Duration(ticks_per_timeout - 1)) /
                ticks_per_timeout) {}

Time Watchdog::next_due(Time now) {
  if (due_ != never) {
    return due_;
  }
  const Credits& credits = resources_.credits;
  // A client that has just had a reply is likely to call again before the tick.
  const bool awaits_replies =
      credits.probes() ? credits.in_flight() != 0 || heard_ : requester_.awaits_resend();
  if (awaits_replies || requester_.owes_room() || responder_.oldest_transfer() ||
      responder_.has_kept()) {
    due_ = now + interval_;
  }
  return due_;
}

void Watchdog::reset() {
  due_ = never;
  silent_for_ = stalled_for_ = resent_for_ = {};
  oldest_.reset();
}

bool Watchdog::keep_time(Time now) {
  if (due_ > now) {
    return false;
  }
  due_ = never;
  watch_transfers();
  watch_replies();
  watch_resends();
  requester_.age_needing_room(interval_);
  responder_.age_kept(interval_);
  return true;
}

void Watchdog::watch_transfers() {
  const auto oldest = responder_.oldest_transfer();
  const std::uint64_t strides = resources_.sends.strides_done();
  stalled_for_ =
      oldest && oldest == oldest_ && strides == strides_ ? stalled_for_ + interval_ : Duration{};
  oldest_ = oldest;
  strides_ = strides;
  if (stalled_for_ >= resources_.options.stall_timeout) {
    resources_.fail(
        {Errc::timed_out,
         "for all of `stall_timeout`, the peer left a Read unanswered or a reply untaken"});
  }
}

/// Linux's server drops a resend in silence while its original is in progress, and goes on
/// answering probes. Our own servers make the resend wait instead.
void Watchdog::watch_resends() {
  const std::uint64_t oldest = resources_.negotiated.no_reply ? 0 : requester_.oldest_resend();
  resent_for_ = std::exchange(oldest_resend_, oldest) == oldest && oldest != 0
                    ? resent_for_ + interval_
                    : Duration{};
  if (resent_for_ >= resources_.options.stall_timeout) {
    resources_.fail({Errc::timed_out, "a resent call got no reply for all of `stall_timeout`"});
  }
}

void Watchdog::watch_replies() {
  const Options& options = resources_.options;
  if (std::exchange(heard_, false) || !resources_.credits.probes() ||
      resources_.credits.in_flight() == 0) {
    silent_for_ = {};
    return;
  }
  silent_for_ += interval_;
  if (silent_for_ >= options.probe_interval && !requester_.is_probing()) {
    silent_for_ = options.probe_interval;
    requester_.probe();
  }
  // A server with one thread answers no probe while it works, and a caller who gave a timeout is
  // willing to wait for that long.
  if (silent_for_ >= options.probe_interval + options.stall_timeout &&
      (!requester_.has_patient_calls() || resources_.endpoint->is_unreachable())) {
    resources_.fail(
        {Errc::timed_out,
         "the server answered no probe for all of `stall_timeout`; it is dead or stuck"});
  }
}

}  // namespace rpcrdma::protocol
