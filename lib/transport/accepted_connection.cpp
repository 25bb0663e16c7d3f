#include "transport/accepted_connection.hpp"

namespace rpcrdma::transport {
namespace {

/// Also how long a device gets for the last Sends, whose completions nobody has asked for.
constexpr Duration drain_interval = std::chrono::milliseconds(20);

stats::Refusal refusal_for(const Error& why) {
  if (why.code == Errc::locked_memory) {
    return stats::Refusal::locked_memory;
  }
  return raw(why.code) == EMFILE ? stats::Refusal::descriptors : stats::Refusal::handshake;
}

}  // namespace

AcceptedConnection::AcceptedConnection(Balancer::AcceptedEndpoint accepted, const Options& options,
                                       const protocol::Environment& environment,
                                       Identities& identities)
    : Transport(options, environment),
      ManagedConnection(Role::server, *this),
      accepted_(std::move(accepted)),
      identities_(identities) {
  info_.fabric = fabric_name_ = accepted_.endpoint->properties().fabric;
  connections_.push_back(this);
}

void AcceptedConnection::start(Time now) {
  attach(std::move(accepted_.endpoint), now);
}

void AcceptedConnection::on_established(Time now) {
  follow_identity(now);
  if (const auto& identity = connection().identity()) {
    copy(identity->client, std::as_writable_bytes(std::span(info_.identity)));
    info_.tcp_port = identity->tcp_port;
  }
  announce(*this);
  takes_calls_ = true;
  state_ = std::max(state_, State::established);
}

void AcceptedConnection::on_ended(const Error& why, bool was_up, Time /*now*/) {
  state_ = State::closed;
  has_ended_ = true;
  takes_calls_ = false;
  timer_ = never;
  if (!is_closed()) {
    log(was_up && why.code == Errc::connection_lost ? LogLevel::info : LogLevel::error, why.text);
  }
  if (was_up) {
    report_loss(why);
  } else if (!is_closed()) {
    connection().entry().turn_away(refusal_for(why));
  }
}

void AcceptedConnection::advance(Time now) {
  if (state_ == State::closed) {
    if (!connection().responder().has_handed_out()) {
      member_.reset();
    }
    return;
  }
  follow_identity(now);
  if (state_ == State::draining) {
    end_if_drained(now);
  } else {
    timer_ = wait_until_;
  }
}

void AcceptedConnection::follow_identity(Time now) {
  if (!member_ && connection().identity()) {
    member_.emplace(identities_, *connection().identity(), *this);
    wait_until_ = now + options().stall_timeout;
  }
  if (member_ && member_->is_superseded()) {
    connection().fail({Errc::connection_lost, "the client has made a newer connection instead"});
  }
  if (!member_ || member_->is_oldest() || now >= wait_until_) {
    wait_until_ = never;
  }
  connection().responder().set_serving(wait_until_ == never && state_ < State::draining);
}

void AcceptedConnection::drain(Time now) {
  if (state_ < State::draining) {
    state_ = State::draining;
    connection().responder().set_serving(false);
    drain_by_ = now + options().drain_timeout;
    timer_ = now;
    poll_soon();
  }
}

void AcceptedConnection::end_if_drained(Time now) {
  if (now < timer_) {
    return;
  }
  const bool drained = connection().is_drained();
  timer_ = now + drain_interval;
  if ((std::exchange(was_drained_, drained) && drained) || now >= drain_by_) {
    connection().fail({Errc::connection_lost,
                       drained ? "the server is shutting down"
                               : "the server is shutting down, and `drain_timeout` is over"});
  }
}

void AcceptedConnection::close(Time now) {
  if (!is_up()) {
    close_now();
    return;
  }
  set_closed();
  calls().cancel_all();
  connection().responder().disown_requests();
  drain(now);
  poll_soon();
}

void AcceptedConnection::close_now() {
  set_closed();
  abort();
}

bool AcceptedConnection::check_on_peer() {
  const fabric::Endpoint* endpoint = connection().endpoint();
  if (endpoint == nullptr || endpoint->properties().keeps_alive) {
    return false;
  }
  const std::uint64_t calls = connection().counters().calls_received;
  if (std::exchange(calls_at_check_, calls) == calls &&
      connection().state() == protocol::Connection::State::established) {
    connection().responder().read_nothing();
    poll_soon();
  }
  return true;
}

}  // namespace rpcrdma::transport
