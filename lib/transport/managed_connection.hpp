// What a client's path and a server's accepted connection have in common: a protocol::Connection
// that is polled, flushed, timed and taken down.
#pragma once

#include "protocol/connection.hpp"
#include "transport/platform.hpp"

namespace rpcrdma::transport {

class Transport;

class ManagedConnection : public memory::Waker, Immovable {
 public:
  /// The driver outlives this.
  void set_driver(Driver& driver) { driver_ = &driver; }

  // For the driver. One pass is poll(), then handing out what is finished, then
  // finish_steady_pass() and, if that is false, review().

  /// False if nothing has happened.
  bool poll(Time now);
  /// Sends the pass's messages, if it has had nothing but messages without chunks.
  bool finish_steady_pass();
  /// Sends what the pass has left to send, takes down a connection that has failed, and sets the
  /// timers. True if another pass is due at once.
  bool review(Time now, bool worked);
  /// When the next pass is due at the latest.
  [[nodiscard]] Time next_due() const { return next_due_; }
  void flush();
  /// After a poll() that found nothing: false if there is something to poll for already.
  bool arm();
  /// Nobody polls a client that has no caller. If its server has left meanwhile, a call would go
  /// into the dead connection, and could then not be told from one that has run.
  [[nodiscard]] bool may_have_missed_loss() const {
    return connection_.requester().is_leaving_idle() && is_up_ && role_ == Role::client;
  }
  /// Takes all that the endpoint has, before anything is sent.
  void catch_up();

  /// Ends the connection without a word to anybody, before it is destroyed.
  void shut_down();

  /// For the driver, which can see to a pass by itself.
  void needs_flush() { is_dirty_ = true; }
  /// For a call or a reply. Whatever else has changed takes poll_soon().
  void flush_soon() {
    needs_flush();
    driver_->poll_soon();
  }
  void poll_soon() {
    connection_.ask_for_review();
    flush_soon();
  }
  /// Lends it a new call.
  void take(protocol::Call& call);
  void wake() noexcept override;
  /// At any level but `info`, the text also becomes the connection's last error.
  void log(LogLevel level, std::string_view text) noexcept;
  /// Writes down for rpcrdma-stat what is not counted in place.
  void update_figures();

  protocol::Connection& connection() { return connection_; }
  [[nodiscard]] const protocol::Connection& connection() const { return connection_; }
  [[nodiscard]] Role role() const { return role_; }
  [[nodiscard]] bool is_up() const { return is_up_; }
  [[nodiscard]] bool is_connecting() const { return !is_up_ && connection_.endpoint() != nullptr; }
  [[nodiscard]] Counters counters() const { return connection_.counters(); }

 protected:
  ManagedConnection(Role role, Transport& transport);
  ~ManagedConnection() { shut_down(); }

  void attach(std::unique_ptr<fabric::Endpoint> endpoint, Time now,
              const std::optional<wire::Identity>& identity = {});
  /// Ends the connection and its calls at once, for good.
  void abort();

  /// The connection has been established. If this throws, it fails, and never was up.
  virtual void on_established(Time now) = 0;
  /// The endpoint has gone. The requester still has the calls that may be sent again.
  virtual void on_ended(const Error& why, bool was_up, Time now) = 0;
  /// Runs in each pass while the connection is not up, when `timer_` is due, after wake(), and
  /// while `advances_always_` is set.
  virtual void advance(Time now) = 0;
  [[nodiscard]] virtual bool is_draining() const { return false; }

  /// For the log.
  Address peer_;
  const char* fabric_name_ = "";
  Time timer_ = never;
  bool advances_always_ = false;

 private:
  void follow_start_up(Time now);
  void keep_time(Time now);
  bool take_down(Time now);
  void log_refusals();
  [[nodiscard]] stats::State shown_state() const;
  void describe();

  Role role_;
  Transport& transport_;
  Driver* driver_ = nullptr;
  /// Before the connection, which may be woken for as long as it exists.
  std::atomic<bool> is_woken_{false};
  protocol::Connection connection_;

  /// The earliest of all timers, as of the last pass.
  Time next_due_;
  /// The end of `connect_timeout` during the handshake, then the next nudge, and after a failure
  /// the next look at whether the endpoint has stopped sending.
  Time endpoint_timer_ = never;
  Duration nudge_after_{};
  std::uint64_t times_up_ = 0;
  bool is_up_ = false;
  bool is_dirty_ = false;
  bool is_stopping_ = false;
};

}  // namespace rpcrdma::transport
