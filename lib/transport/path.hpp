// Keeps one connection of a client up, for as long as there are calls.
//
//   idle -> connecting -> established -> backoff -> idle        and from any of them, closed
//              `-------------------------^
//
// A path that has lost its connection keeps the resends that their originals could overtake. If
// its own addresses do not answer, it makes a detour: it connects by another path's addresses, only
// to deliver those. The server then ends the old connection first (see wire::Identity).
#pragma once

#include "transport/backoff.hpp"
#include "transport/managed_connection.hpp"
#include "transport/route.hpp"

namespace rpcrdma::transport {

class ClientTransport;

class Path final : public ManagedConnection {
 public:
  enum class State : std::uint8_t { idle, connecting, established, backoff, closed };

  Path(ClientTransport& client, Route route, const wire::Identity& identity, std::uint32_t seed);

  /// Connects now. Throws Failure if no address can even be dialled.
  void start(Time now);
  /// Connects when it is time to, although it has no call yet.
  void want();
  /// Ends a pause, so that the next call connects at once.
  void stop_pausing();
  void close();
  /// There are other paths, so calls have to be shared out in each pass.
  void set_shared() { advances_always_ = true; }

  [[nodiscard]] State state() const { return state_; }
  /// Whether it is established by its own addresses, and sound.
  [[nodiscard]] bool is_usable() const {
    return state_ == State::established && !is_detour_ &&
           connection().state() == protocol::Connection::State::established;
  }
  /// Whether one more call could be sent at once.
  [[nodiscard]] bool has_room() const {
    const protocol::Requester& requester = connection().requester();
    return is_usable() && !requester.is_blocked() &&
           requester.load() < connection().credits().window();
  }
  /// Whether the server may still run the originals of the calls that this path has lost.
  [[nodiscard]] bool guards_resends(Time now) const { return now < guard_until_; }
  [[nodiscard]] const Route& route() const { return route_; }
  [[nodiscard]] const Ends& ends() const { return ends_; }
  /// Its last round of attempts has failed, and it has not connected since.
  [[nodiscard]] bool has_failed() const { return has_failed_; }
  void forget_failure() { has_failed_ = false; }

  // For the PathSet.

  /// Equal paths take turns by this.
  std::uint64_t last_turn = 0;
  /// False once it has been found to hold no waiting call that could go elsewhere.
  bool may_have_surplus = false;

 protected:
  void on_established(Time now) override;
  void on_ended(const Error& why, bool was_up, Time now) override;
  void advance(Time now) override;

 private:
  void begin(Time now);
  /// Tries addresses until a connection begins. Else returns the last failure.
  Error dial(Time now);
  bool try_next_after(const Error& why);
  void on_lost(const Error& why, Time now);
  void on_dial_failed(const Error& why, Time now);
  void pause(Time now);
  [[nodiscard]] std::optional<Ends> find_detour() const;
  [[nodiscard]] Error explain(const Error& why) const noexcept;

  ClientTransport& client_;
  Route route_;
  wire::Identity identity_;
  Backoff backoff_;

  State state_ = State::idle;
  Ends ends_;
  int repeats_ = 0;
  Time resume_at_ = never;
  Time up_since_;
  Time guard_until_;
  std::uint64_t replies_before_ = 0;
  bool is_wanted_ = false;
  bool is_detour_ = false;
  bool has_failed_ = false;
  /// The last connection that it had was one on which the server knew its identity.
  bool was_identified_ = false;
};

}  // namespace rpcrdma::transport
