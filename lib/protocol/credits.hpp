// The credits of one connection, in both directions (RFC 8166, section 3.3; RFC 8167, section 4).
//
// This only counts. Each call in flight and each credit that the peer has not used needs a posted
// Receive, and receives_owed() is their sum.
#pragma once

#include <algorithm>

#include "base/options.hpp"
#include "memory/receive_queue.hpp"
#include "stats/format.hpp"

namespace rpcrdma::protocol {

class Credits {
 public:
  Credits(Role role, const Options& options, stats::CreditFigures& figures)
      : role_(role), options_(options), figures_(figures) {}

  /// How many Receives the fabric should have room for.
  static std::size_t receive_depth(const Options& options) {
    const std::size_t reverse = options.callback_credits;
    return std::max(options.credits + reverse + memory::ReceiveQueue::batch, 4 * reverse);
  }

  /// For a new endpoint that has room for `depth` Receives. Its first call in each direction needs
  /// no grant (RFC 8166, section 3.3.3).
  void start(std::size_t depth) {
    // On a small device, callbacks get at most a quarter of the Receives.
    const auto reverse = static_cast<std::uint32_t>(
        std::clamp<std::size_t>(depth / 4, 1, options_.callback_credits));
    const auto forward = static_cast<std::uint32_t>(
        std::min<std::size_t>(options_.credits + (probes() ? 1 : 0), depth - reverse));
    wish_ = role_ == Role::client ? forward : reverse;
    max_grant_ = role_ == Role::client ? reverse : forward;
    take_grant(1);
    granted_ = 1;
    unanswered_ = kept_ = 0;
    peer_reuses_credits_ = false;
  }

  /// Linux's client frees the credit of a call whose process is killed, although that call is still
  /// in progress here. So calls in progress say nothing about how many more such a peer may send.
  void expect_reused_credits() { peer_reuses_credits_ = true; }

  [[nodiscard]] std::size_t receives_owed() const { return in_flight_ + unused(unanswered_); }
  /// Those, and a Receive for each credit that the peer may reuse.
  [[nodiscard]] std::size_t receives_wanted() const {
    return peer_reuses_credits_ ? in_flight_ + granted_ : receives_owed();
  }
  [[nodiscard]] bool lacks_spare_receives(std::size_t posted) const {
    return peer_reuses_credits_ && posted < receives_wanted();
  }

  /// For rpcrdma-stat, which shows the credits of the client's calls.
  void update_figures(const Counters& counters) {
    const std::size_t in_use = role_ == Role::client ? in_flight_ : unanswered_ + kept_;
    figures_.correction =
        static_cast<std::uint32_t>(in_use) - stats::unanswered_calls(counters, role_);
    show_grant();
  }

  // Our calls.

  /// Whether a credit is kept back for probes (RFC 8267, section 6.7.2).
  [[nodiscard]] bool probes() const {
    return role_ == Role::client && options_.probe_interval != Duration{};
  }
  /// What each call asks for.
  [[nodiscard]] std::uint32_t wish() const { return wish_; }
  /// How many of our caller's calls may be in flight.
  [[nodiscard]] std::uint32_t window() const { return window_; }
  [[nodiscard]] std::size_t in_flight() const { return in_flight_; }
  [[nodiscard]] bool allows_call() const { return in_flight_ < window_; }
  [[nodiscard]] bool allows_probe() const { return in_flight_ < received_; }
  void on_call_sent() { ++in_flight_; }
  void on_call_ended() { --in_flight_; }
  void on_grant(std::uint32_t grant) {
    if (grant != received_) [[unlikely]] {
      take_grant(grant);
    }
  }

  // The peer's calls.

  [[nodiscard]] std::uint32_t max_grant() const { return max_grant_; }
  /// The highest grant so far. The peer may be using it still, whatever came after.
  [[nodiscard]] std::uint32_t granted() const { return granted_; }
  [[nodiscard]] std::size_t unanswered() const { return unanswered_; }
  /// False if the peer has gone beyond its grant.
  [[nodiscard]] bool on_call_received() { return ++unanswered_ + kept_ <= granted_; }
  /// Whether the peer has more calls in progress than its grants and killed calls can explain.
  [[nodiscard]] bool is_overrun() const {
    constexpr std::size_t windows_with_killed_calls = 4;
    return unanswered_ + kept_ >
           max_grant_ * (peer_reuses_credits_ ? windows_with_killed_calls : 1);
  }
  /// A call whose reply is kept has had an answer, but still has its credit. The peer uses that to
  /// offer room, which counts as a call again.
  void on_reply_kept() { ++kept_; }
  void on_kept_reply_gone() { --kept_; }
  void on_reply_sent(std::uint32_t grant) {
    if (grant > granted_) [[unlikely]] {
      granted_ = grant;
      show_grant();
    }
    --unanswered_;
  }

  // For the next reply. The peer's other calls in progress use credits too, but need Receives only
  // with their own replies. Of those calls, `holding` lie in a receive buffer that is free by then.

  /// The Receives without which no reply can go.
  [[nodiscard]] std::size_t receives_for_reply() const {
    return in_flight_ + std::max<std::size_t>(1, unused(unanswered_ - 1));
  }
  [[nodiscard]] std::size_t receives_for_grant(std::size_t grant, std::size_t holding) const {
    return in_flight_ + grant - std::min(grant, returning(holding));
  }
  /// The most that `posted` Receives stand behind; 0 if the reply has to wait.
  [[nodiscard]] std::size_t grant_behind(std::size_t posted, std::size_t holding) const {
    return posted < receives_for_reply() ? 0 : posted - in_flight_ + returning(holding);
  }
  [[nodiscard]] bool stands_behind_last_grant(std::size_t posted, std::size_t holding) const {
    return posted > in_flight_ && posted + returning(holding) >= in_flight_ + granted_;
  }

 private:
  void take_grant(std::uint32_t grant) {
    received_ = std::clamp<std::uint32_t>(grant, 1, wish_);
    window_ = received_ - (received_ > 1 && probes() ? 1 : 0);
    show_grant();
  }
  void show_grant() { figures_.granted = role_ == Role::client ? received_ : granted_; }
  [[nodiscard]] std::size_t unused(std::size_t calls) const {
    return granted_ - std::min<std::size_t>(granted_, calls);
  }
  [[nodiscard]] std::size_t returning(std::size_t holding) const {
    return std::min(unanswered_ - 1, holding);
  }

  Role role_;
  const Options& options_;
  stats::CreditFigures& figures_;

  std::uint32_t wish_ = 1;
  /// The peer's latest grant, and that without the probe's credit.
  std::uint32_t received_ = 1;
  std::uint32_t window_ = 1;
  std::size_t in_flight_ = 0;

  std::uint32_t max_grant_ = 1;
  std::uint32_t granted_ = 0;
  /// Calls whose reply has not been queued, so that the peer cannot have their credits back.
  std::size_t unanswered_ = 0;
  std::size_t kept_ = 0;
  bool peer_reuses_credits_ = false;
};

}  // namespace rpcrdma::protocol
