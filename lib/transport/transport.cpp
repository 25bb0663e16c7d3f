#include "transport/transport.hpp"

namespace rpcrdma::transport {

fabric::Config config_for(const Options& options) {
  const bool probes = options.probe_interval != Duration{};
  return {.receive_depth = protocol::Credits::receive_depth(options),
          .crc = options.crc,
          .keepalive = probes ? options.probe_interval + options.stall_timeout : Duration{},
          .ack_timeout = options.stall_timeout,
          .traffic_class = options.traffic_class,
          .locked_memory = memory::locked_memory_of_process()};
}

Transport::Transport(Options options, const protocol::Environment& environment)
    : options_(std::move(options)),
      environment_(environment),
      calls_(options_, environment.catalog) {
  info_.max_message = static_cast<std::uint32_t>(options_.max_message);
}

void Transport::submit(protocol::Call& call) {
  try {
    if (!takes_calls_) [[unlikely]] {
      throw Failure(Error(Errc::not_connected));
    }
    calls_.submit(call);
  } catch (const std::exception&) {
    on_refused(call);
    throw;
  }
  if (connections_.size() == 1) {
    connections_.front()->take(call);
  } else {
    route(call);
  }
}

[[gnu::cold, gnu::noinline]] void Transport::on_refused(protocol::Call& call) {
  calls_.discard(call);
  if (const Error why = current_error(); why.code == Errc::too_big) {
    connections_.front()->log(LogLevel::error, why.text);
  }
  poll_all_soon();  // the call's buffer may have been the last thing in use
}

void Transport::release(protocol::Call& call) {
  calls_.release(call);
  if (connections_.front()->connection().needs_review()) {
    on_released();
  }
}

/// Only a poll frees this handle, starts the timer for idle memory, or sends what waited for it.
[[gnu::noinline]] void Transport::on_released() {
  for (ManagedConnection* each : connections_) {
    if (each->connection().needs_timer() || each->connection().waits_for_memory() || has_ended_) {
      each->poll_soon();
    }
  }
}

void Transport::expire_calls(Time now) {
  if (calls_.expire(now)) {
    poll_all_soon();
  }
}

void Transport::poll_all_soon() {
  std::ranges::for_each(connections_, &ManagedConnection::poll_soon);
}

void Transport::set_closed() {
  is_closed_ = true;
  takes_calls_ = is_new_ = false;
  loss_ = {};
}

void Transport::announce(const ManagedConnection& connection) {
  const protocol::Connection& protocol = connection.connection();
  const fabric::Properties& fabric = protocol.endpoint()->properties();
  device_[fabric.device.copy(device_.data(), device_.size() - 1)] = '\0';
  info_.local = fabric.local.storage();
  info_.peer = fabric.peer.storage();
  info_.send_threshold = static_cast<std::uint32_t>(protocol.negotiated().send_threshold);
  info_.receive_threshold = static_cast<std::uint32_t>(protocol.negotiated().receive_threshold);
  const bool client = connection.role() == Role::client;
  constexpr auto header = static_cast<std::uint32_t>(wire::min_header_size);
  info_.callback_request_size = (client ? info_.receive_threshold : info_.send_threshold) - header;
  info_.callback_reply_size = (client ? info_.send_threshold : info_.receive_threshold) - header;
  info_.callback_slots = client ? protocol.credits().max_grant() : protocol.credits().wish();
  info_.remote_invalidation = protocol.negotiated().remote_invalidation ? 1 : 0;
  info_.crc = fabric.crc ? 1 : 0;
  info_.extensions = raw(protocol.negotiated().features);
  ++info_.generation;
  has_news_ = is_new_ = !is_closed_;
}

void Transport::report_loss(const Error& why) {
  // The user hears of no loss of a connection that it has not heard of.
  if (!is_closed_ && !std::exchange(is_new_, false)) {
    loss_ = why;
    has_news_ = true;
  }
}

void Transport::stop_connecting() {
  for (ManagedConnection* each : connections_) {
    if (each->is_connecting()) {
      each->connection().fail({Errc::cancelled, "the client had no call, and stopped waiting"});
      each->poll_soon();
    }
  }
}

const rpcrdma_info& Transport::info() {
  info_.device = device_.data();
  info_.credits = info_.connecting = 0;
  for (const ManagedConnection* each : connections_) {
    info_.credits += each->is_up() ? each->connection().credits().window() : 0;
    info_.connecting += each->is_connecting() ? 1 : 0;
  }
  return info_;
}

Counters Transport::counters() const {
  Counters sum;
  for (const ManagedConnection* each : connections_) {
    const Counters more = each->counters();
    for (const auto& [name, counter] : counter_names) {
      sum.*counter += more.*counter;
    }
  }
  sum.timeouts = calls_.timeouts();
  return sum;
}

bool Transport::can_be_freed() const {
  return has_ended_ && !has_news_ && calls_.held() == 0 &&
         std::ranges::none_of(connections_, [](const ManagedConnection* each) {
           return each->connection().endpoint() != nullptr || each->connection().in_use();
         });
}

}  // namespace rpcrdma::transport
