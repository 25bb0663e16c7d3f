#include "transport/path.hpp"

#include <fmt/format.h>

#include "transport/client_transport.hpp"

namespace rpcrdma::transport {
namespace {

constexpr int max_repeats = 1000;

/// Whether another attempt on verbs is likely to pass. The connection manager picks a free port
/// without asking TCP, whose ports iWARP uses. A server's host that rejects a request as stale
/// drops the old connection that was in its way.
bool is_worth_repeating(const Error& why) {
  return raw(why.code) == EADDRINUSE || raw(why.code) == ESTALE;
}

}  // namespace

Path::Path(ClientTransport& client, Route route, const wire::Identity& identity, std::uint32_t seed)
    : ManagedConnection(Role::client, client),
      client_(client),
      route_(std::move(route)),
      identity_(identity),
      backoff_(seed),
      ends_(route_.ends()) {
  peer_ = ends_.server;
  fabric_name_ = name_of(client.fabric());
}

void Path::start(Time now) {
  route_.begin_round();
  if (const Error why = dial(now)) {
    has_failed_ = true;
    throw Failure(why);
  }
}

void Path::want() {
  if ((state_ == State::idle || state_ == State::backoff) && !std::exchange(is_wanted_, true)) {
    poll_soon();
  }
}

void Path::stop_pausing() {
  if (state_ == State::backoff) {
    state_ = State::idle;
    is_wanted_ = false;
  }
}

void Path::close() {
  state_ = State::closed;
  timer_ = never;
  abort();
}

void Path::advance(Time now) {
  if (state_ == State::closed) {
    return;
  }
  if (state_ == State::backoff && resume_at_ <= now) {
    state_ = State::idle;
  }
  client_.share_calls(*this, now);
  const protocol::Requester& requester = connection().requester();
  if (state_ == State::idle &&
      (std::exchange(is_wanted_, false) || client_.paths().has_waiting_calls())) {
    begin(now);
  } else if (state_ == State::established && is_detour_ && requester.load() == 0) {
    connection().fail({Errc::cancelled, "the detour has delivered its calls"});
  }
  const bool guards = guards_resends(now) && requester.has_waiting() && advances_always_;
  timer_ = std::min(state_ == State::backoff ? resume_at_ : never, guards ? guard_until_ : never);
}

/// Its own addresses and a detour take turns. The detour comes first: a connection is seldom lost
/// while its addresses work, and finding out takes `connect_timeout`.
void Path::begin(Time now) {
  client_.on_dialling(now);
  route_.begin_round();
  const auto detour = is_detour_ ? std::nullopt : find_detour();
  is_detour_ = detour.has_value();
  ends_ = detour.value_or(ends_);
  if (const Error why = dial(now)) {
    on_dial_failed(why, now);
  }
}

std::optional<Ends> Path::find_detour() const {
  const protocol::Calls& calls = connection().requester().waiting();
  if (std::ranges::none_of(calls, needs_next_connection) ||
      std::ranges::any_of(calls, needs_same_addresses)) {
    return std::nullopt;
  }
  // Without an identity, only a relay keeps a resend behind its original, by the client's address.
  for (const Path& other : client_.paths()) {
    if (other.is_usable() && !other.route_.is_twin_of(route_) &&
        (was_identified_ || (other.ends_.local && other.ends_.local == route_.ends().local))) {
      return other.ends_;
    }
  }
  return std::nullopt;
}

Error Path::dial(Time now) {
  for (;;) {
    try {
      ends_ = is_detour_ ? ends_ : route_.ends();
      ++identity_.generation;
      attach(client_.platform().dial(client_.fabric(), ends_, config_for(client_.options())), now,
             identity_);
      state_ = State::connecting;
      return {};
    } catch (const std::exception&) {
      if (const Error why = current_error(); !try_next_after(why)) {
        return explain(why);
      }
    }
  }
}

bool Path::try_next_after(const Error& why) {
  if (client_.fabric() == Fabric::verbs && is_worth_repeating(why) && ++repeats_ < max_repeats) {
    return true;
  }
  repeats_ = 0;
  // An attempt that the user has stopped leaves the next address to the next round.
  return !is_detour_ && route_.try_next() && why.code != Errc::cancelled;
}

Error Path::explain(const Error& why) const noexcept {
  return Error::with_text(why.code, [&] {
    return fmt::format("cannot connect to {} on {}: {}", ends_.server.to_string(), fabric_name_,
                       why.text);
  });
}

void Path::on_established(Time now) {
  state_ = State::established;
  up_since_ = now;
  repeats_ = 0;
  has_failed_ = false;
  was_identified_ = connection().negotiated().identity;
  client_.on_established(*this);
}

void Path::on_ended(const Error& why, bool /*was_up*/, Time now) {
  if (state_ == State::closed) {
    connection().requester().fail_waiting(Error(Errc::cancelled));
  } else if (state_ == State::established) {
    on_lost(why, now);
  } else if (!try_next_after(why)) {
    on_dial_failed(explain(why), now);
  } else {
    log(LogLevel::debug, why.text);
    if (const Error last = dial(now)) {
      on_dial_failed(last, now);
    }
  }
}

void Path::on_lost(const Error& why, Time now) {
  // A server that takes connections and hangs up is no better than one that takes none.
  const std::uint64_t replies = connection().counters().replies_received;
  const bool was_sound =
      std::exchange(replies_before_, replies) != replies || now - up_since_ > Backoff::longest;
  if (was_sound) {
    backoff_.reset();
  }
  log(why.code == Errc::cancelled ? LogLevel::info : LogLevel::error, why.text);
  guard_until_ = now + client_.options().stall_timeout;
  is_detour_ = false;
  may_have_surplus = true;
  pause(now);
  client_.on_lost(*this, why, was_sound, now);
}

void Path::on_dial_failed(const Error& why, Time now) {
  if (!is_detour_) {
    route_.on_failed(client_.platform());
  }
  const bool is_first = !std::exchange(has_failed_, true);
  pause(now);
  client_.on_dial_failed(*this, why, is_first, guard_until_, now);
}

void Path::pause(Time now) {
  state_ = State::backoff;
  resume_at_ = std::max(now, std::min(now + backoff_.next(), client_.last_attempt_at(now)));
}

}  // namespace rpcrdma::transport
