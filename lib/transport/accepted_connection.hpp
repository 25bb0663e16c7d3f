// One peer of a server, and the callbacks to it.
//
//   handshaking -> established -> draining -> closed
#pragma once

#include "transport/balancer.hpp"
#include "transport/identities.hpp"
#include "transport/transport.hpp"

namespace rpcrdma::transport {

// NOLINTNEXTLINE(misc-multiple-inheritance): it is a handle and its only connection in one
class AcceptedConnection final : public Transport, public ManagedConnection {
 public:
  AcceptedConnection(Balancer::AcceptedEndpoint accepted, const Options& options,
                     const protocol::Environment& environment, Identities& identities);
  ~AcceptedConnection() override {
    shut_down();
    member_.reset();
  }

  void start(Time now) override;
  void close(Time now) override;
  /// Hands out no more requests, and ends the connection when the replies have left.
  void drain(Time now);
  /// Like close(), but it waits for nothing.
  void close_now();
  /// Makes sure that the peer's host is there, if nothing has come from it since the last time.
  /// False if its fabric sees to that.
  bool check_on_peer();

  /// For its ServerTransport.
  ListHook sibling;

 protected:
  void on_established(Time now) override;
  void on_ended(const Error& why, bool was_up, Time now) override;
  void advance(Time now) override;
  [[nodiscard]] bool is_draining() const override { return state_ == State::draining; }

 private:
  enum class State : std::uint8_t { handshaking, established, draining, closed };

  void follow_identity(Time now);
  void end_if_drained(Time now);

  Balancer::AcceptedEndpoint accepted_;
  Identities& identities_;
  std::optional<Identities::Member> member_;

  State state_ = State::handshaking;
  /// While an older connection of the client's path has calls, this one starts none until then.
  Time wait_until_ = never;
  Time drain_by_ = never;
  std::uint64_t calls_at_check_ = UINT64_MAX;
  bool was_drained_ = false;
};

}  // namespace rpcrdma::transport
