#include "transport/managed_connection.hpp"

#include <fmt/format.h>

#include "base/log.hpp"
#include "base/trace.hpp"
#include "transport/transport.hpp"

namespace rpcrdma::transport {
namespace {

using namespace std::chrono_literals;
using protocol::ConnectionState;

constexpr Duration stopping_interval = 100ms;
constexpr Duration first_nudge = 50ms;
constexpr Duration last_nudge = 4s;

}  // namespace

ManagedConnection::ManagedConnection(Role role, Transport& transport)
    : role_(role),
      transport_(transport),
      connection_(role, transport.options(), transport.environment(), transport.calls(), this) {}

void ManagedConnection::shut_down() {
  if (connection_.endpoint() != nullptr) {
    driver_->stop_watching();
    connection_.fail({Errc::cancelled, ""});
    connection_.detach();
  }
}

void ManagedConnection::wake() noexcept {
  is_woken_ = true;
  driver_->wake();
}

void ManagedConnection::log(LogLevel level, std::string_view text) noexcept {
  if (level != LogLevel::info) {
    connection_.entry().note_error(text, connection_.time());
  }
  const Error subject = Error::with_text(
      {}, [this] { return fmt::format("{} on {}", peer_.to_string(), fabric_name_); });
  rpcrdma::log(transport_.options(), level, subject.text, text);
}

[[gnu::cold, gnu::noinline]] void ManagedConnection::log_refusals() {
  for (const std::string& line : std::exchange(connection_.refusals(), {})) {
    log(LogLevel::error, line);
  }
}

stats::State ManagedConnection::shown_state() const {
  using enum stats::State;
  if (is_up_) {
    return is_draining() ? draining : established;
  }
  if (transport_.has_ended()) {
    return closed;
  }
  return is_connecting() ? connecting : disconnected;
}

[[gnu::cold, gnu::noinline]] void ManagedConnection::describe() {
  stats::Subject subject{
      shown_state(), role_, fabric_name_, transport_.options().process_memory, {}, peer_};
  if (const fabric::Endpoint* endpoint = connection_.endpoint()) {
    subject.local = endpoint->properties().local;
    subject.device = endpoint->properties().device;
  }
  connection_.entry().describe(subject, connection_.time());
}

void ManagedConnection::update_figures() {
  if (connection_.entry().state() != shown_state()) [[unlikely]] {
    describe();
  }
  connection_.update_figures();
  // A call times out whether or not a connection has it, so the first one stands for all.
  if (this == transport_.connections().front()) {
    stats::ConnectionRecord& record = connection_.entry().record();
    record.counters.timeouts = record.earlier.timeouts + transport_.calls().timeouts();
  }
}

void ManagedConnection::attach(std::unique_ptr<fabric::Endpoint> endpoint, Time now,
                               const std::optional<wire::Identity>& identity) {
  peer_ = endpoint->properties().peer;
  connection_.attach(std::move(endpoint), identity);
  endpoint_timer_ = now + transport_.options().connect_timeout;
  connection_.set_time(now);
  describe();
  poll_soon();
}

void ManagedConnection::take(protocol::Call& call) {
  try {
    connection_.requester().send_or_lend(call);
  } catch (const std::exception&) {
    connection_.fail(current_error());
    connection_.requester().lend(call);
  }
  if (call.deadline < next_due_ || call.staged) {
    connection_.ask_for_review();
  }
  flush_soon();
}

void ManagedConnection::abort() {
  flush();
  const Error why(Errc::cancelled, "the connection was closed at this end");
  connection_.fail(why);
  connection_.requester().fail_waiting(why);
  poll_soon();
}

[[gnu::cold, gnu::noinline]] void ManagedConnection::follow_start_up(Time now) {
  const fabric::Endpoint* endpoint = connection_.endpoint();
  if (endpoint == nullptr || is_stopping_) {
    return;
  }
  driver_->watch(*endpoint);
  if (!connection_.was_established() || transport_.is_closed()) {
    return;
  }
  const std::string& device = endpoint->properties().device;
  log(LogLevel::info,
      fmt::format("connected{}{}; inline {} out, {} in", device.empty() ? "" : " through ", device,
                  connection_.negotiated().send_threshold,
                  connection_.negotiated().receive_threshold));
  on_established(now);
  is_up_ = true;
  connection_.entry().record().counters.reconnects += times_up_++ != 0 ? 1 : 0;
  update_figures();
  RPCRDMA_TRACE(connected, connection_.requester().trace_id(), fabric_name_, times_up_);
  nudge_after_ = first_nudge;
  endpoint_timer_ = role_ == Role::client ? now + nudge_after_ : never;
}

[[gnu::noinline]] void ManagedConnection::keep_time(Time now) {
  is_woken_ = false;
  connection_.ask_for_review();
  transport_.expire_calls(now);
  is_dirty_ |= connection_.keep_time(now);
  if (endpoint_timer_ <= now && !is_stopping_) {
    if (is_up_) {
      connection_.endpoint()->nudge();
      nudge_after_ *= 4;
      endpoint_timer_ = nudge_after_ < last_nudge ? now + nudge_after_ : never;
    } else {
      connection_.fail({Errc::timed_out,
                        "the peer stayed silent for all of `connect_timeout`; check that it speaks "
                        "RPC-over-RDMA on this port and fabric"});
    }
  }
  advance(now);
}

/// False while the connection cannot be taken down yet.
[[gnu::cold, gnu::noinline]] bool ManagedConnection::take_down(Time now) {
  const bool may_wait = role_ == Role::client && !transport_.is_closed();
  if (is_stopping_ && may_wait && now < endpoint_timer_) {
    return false;
  }
  driver_->stop_watching();
  // No call is resent or fails while its original may still reach the server.
  is_stopping_ = connection_.credits().in_flight() != 0 &&
                 !connection_.endpoint()->has_stopped_sending() && may_wait;
  endpoint_timer_ = is_stopping_ ? now + stopping_interval : never;
  if (is_stopping_) {
    return false;
  }
  const Error why = connection_.detach();
  RPCRDMA_TRACE(disconnected, connection_.requester().trace_id(), raw(why.code), why.text.c_str());
  on_ended(why, std::exchange(is_up_, false), now);
  return true;
}

[[gnu::noinline]] void ManagedConnection::catch_up() {
  try {
    // Late replies to calls that were given up may lie before the end of the connection.
    for (std::size_t left = 4 + connection_.credits().in_flight();
         left != 0 && connection_.poll();) {
      --left;
    }
  } catch (const std::exception&) {
    connection_.fail(current_error());
  }
}

void ManagedConnection::flush() {
  try {
    is_dirty_ = false;
    if (is_up_) [[likely]] {
      connection_.flush();
    }
  } catch (const std::exception&) {
    connection_.fail(current_error());
  }
}

bool ManagedConnection::poll(Time now) {
  connection_.set_time(now);
  try {
    if (is_dirty_ || connection_.waits_for_memory()) {
      flush();
    }
    const bool worked = connection_.poll();
    if (!is_up_) [[unlikely]] {
      follow_start_up(now);
    }
    if (next_due_ <= now || is_woken_.load(std::memory_order_relaxed)) [[unlikely]] {
      keep_time(now);
    }
    return worked;
  } catch (const std::exception&) {
    connection_.fail(current_error());
    return true;
  }
}

bool ManagedConnection::finish_steady_pass() {
  if (!connection_.needs_review()) {
    flush();
  }
  return !connection_.needs_review();
}

[[gnu::noinline, gnu::flatten]] bool ManagedConnection::review(Time now, bool worked) {
  try {
    if (advances_always_) {
      advance(now);
    }
    if (is_dirty_ || (worked && connection_.has_output())) {
      flush();
    }
    if (!connection_.refusals().empty()) [[unlikely]] {
      log_refusals();
    }
    if (connection_.state() == ConnectionState::failed) {
      worked |= take_down(now);
    }
    if (advances_always_ || !is_up_) {
      advance(now);
    }
  } catch (const std::exception&) {
    connection_.fail(current_error());
    worked = true;
  }
  next_due_ = std::min(std::min(connection_.next_due(now), transport_.calls().next_deadline()),
                       std::min(endpoint_timer_, timer_));
  if (is_up_ && !advances_always_) {
    connection_.end_review();
  }
  update_figures();
  return worked || is_dirty_ || transport_.calls().has_finished() ||
         connection_.responder().has_news() ||
         (connection_.state() == ConnectionState::failed && !is_stopping_);
}

bool ManagedConnection::arm() {
  return connection_.endpoint() == nullptr || is_stopping_ || connection_.endpoint()->arm();
}

}  // namespace rpcrdma::transport
