#include "protocol/watchdog.hpp"

namespace rpcrdma::protocol {
namespace {

constexpr int ticks_per_timeout = 4;

Duration shortest_timeout(const Channel& channel) {
  const Options& options = channel.options;
  return channel.probes() ? std::min(options.stall_timeout, options.probe_interval)
                          : options.stall_timeout;
}

}  // namespace

Watchdog::Watchdog(Channel& channel, Requester& requester, const Responder& responder)
    : channel_(channel),
      requester_(requester),
      responder_(responder),
      interval_((shortest_timeout(channel) + Duration(ticks_per_timeout - 1)) / ticks_per_timeout) {
}

Time Watchdog::next_due(Time now) {
  if (due_ == never &&
      ((channel_.probes() && channel_.awaited_replies != 0) || responder_.oldest_transfer())) {
    due_ = now + interval_;
  }
  return due_;
}

void Watchdog::reset() {
  due_ = never;
  silent_for_ = stalled_for_ = {};
  oldest_.reset();
}

bool Watchdog::keep_time(Time now) {
  if (due_ > now) {
    return false;
  }
  due_ = never;
  watch_transfers();
  watch_replies();
  return true;
}

void Watchdog::watch_transfers() {
  const auto oldest = responder_.oldest_transfer();
  const std::uint64_t strides = channel_.sends.strides_done();
  stalled_for_ =
      oldest && oldest == oldest_ && strides == strides_ ? stalled_for_ + interval_ : Duration{};
  oldest_ = oldest;
  strides_ = strides;
  if (stalled_for_ >= channel_.options.stall_timeout) {
    channel_.fail(
        {Errc::timed_out,
         "for all of `stall_timeout`, the peer left a Read unanswered or a reply untaken"});
  }
}

void Watchdog::watch_replies() {
  const Options& options = channel_.options;
  if (std::exchange(heard_, false) || !channel_.probes() || channel_.awaited_replies == 0) {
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
      (!requester_.has_patient_calls() || channel_.endpoint->is_unreachable())) {
    channel_.fail({Errc::timed_out,
                   "the server answered no probe for all of `stall_timeout`; it is dead or stuck"});
  }
}

}  // namespace rpcrdma::protocol
