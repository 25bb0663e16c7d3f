#include "transport/server_transport.hpp"

#include <fmt/format.h>

#include "base/log.hpp"

namespace rpcrdma::transport {
namespace {

/// After running out of descriptors, say. No new edge comes for the peers that still wait.
constexpr Duration accept_retry_interval = std::chrono::milliseconds(100);
/// So that a crowd of new peers leaves time for the old ones.
constexpr int max_accepts_per_poll = 16;

}  // namespace

ServerTransport::ServerTransport(std::unique_ptr<fabric::Listener> listener, Options options,
                                 std::string name, const Context& context, memory::Waker& waker)
    : options_(std::move(options)),
      name_(std::move(name)),
      context_(context),
      listener_(std::move(listener)),
      balancer_(std::make_shared<Balancer>(options_)),
      waker_(waker),
      allowed_(std::make_shared<AllowList>(options_.allow)),
      member_(join()) {
  log(options_, LogLevel::info, name_, "listening");
}

ServerTransport::ServerTransport(const ServerTransport& shared, const Context& context,
                                 memory::Waker& waker)
    : options_(shared.options_),
      name_(shared.name_),
      context_(context),
      balancer_(shared.balancer_),
      waker_(waker),
      allowed_(shared.allowed_),
      member_(join()) {}

Balancer::Member& ServerTransport::join() {
  allowed_->watch(waker_);
  try {
    return balancer_->join(waker_);
  } catch (const std::bad_alloc&) {
    allowed_->unwatch(waker_);
    throw;
  }
}

void ServerTransport::complain(std::string_view text) const noexcept {
  log(options_, LogLevel::error, name_, text);
}

void ServerTransport::stop_accepting() {
  listener_.reset();
  balancer_->leave(member_);
  allowed_->unwatch(waker_);
  retry_at_ = sweep_at_ = never;
}

void ServerTransport::drain(Time now) {
  stop_accepting();
  for (AcceptedConnection& connection : connections_) {
    connection.drain(now);
  }
}

bool ServerTransport::is_drained() const {
  return std::ranges::all_of(connections_, &AcceptedConnection::has_ended);
}

void ServerTransport::close() {
  stop_accepting();
  while (AcceptedConnection* connection = take_front(connections_)) {
    connection->close_now();
  }
}

void ServerTransport::turn_away(stats::Refusal cause, std::string_view text) const {
  if (stats::Registry* registry = context_.environment.registry_for(options_)) {
    registry->turn_away(cause);
  }
  complain(text);
}

bool ServerTransport::check_allowed(const AllowList::Networks& allowed, const Address& peer) const {
  const bool is_allowed = allowed.admit(peer);
  if (!is_allowed) {
    turn_away(stats::Refusal::allow,
              fmt::format("turned away {}, which is outside `allow`", peer.to_string()));
  }
  return is_allowed;
}

void ServerTransport::admit(std::unique_ptr<fabric::Endpoint> endpoint) {
  const Address peer = endpoint->properties().peer;
  if (!check_allowed(*allowed_->current(), peer)) {
    return;
  }
  if (const auto refusal = balancer_->assign(std::move(endpoint))) {
    turn_away(refusal->cause, fmt::format("turned away {}: {}", peer.to_string(), refusal->text));
  }
}

void ServerTransport::accept(Time now) {
  try {
    retry_at_ = now;
    for (int count = 0; count < max_accepts_per_poll; ++count) {
      auto endpoint = listener_->accept();
      if (!endpoint) {
        retry_at_ = never;
        return;
      }
      admit(std::move(endpoint));
    }
  } catch (const std::exception& failure) {
    complain(failure.what());
    retry_at_ = now + accept_retry_interval;
  }
}

/// On InfiniBand and RoCE, nothing tells a server that the host of an idle client has gone.
void ServerTransport::sweep(Time now) {
  bool is_needed = false;
  for (AcceptedConnection& connection : connections_) {
    try {
      is_needed |= connection.check_on_peer();
    } catch (const std::bad_alloc&) {
      is_needed = true;
    }
  }
  sweep_at_ = is_needed ? now + options_.probe_interval : never;
}

/// An NFS client keeps its connection for months, so a new list applies to the old peers too.
void ServerTransport::follow_allow_list() {
  auto allowed = allowed_->current();
  if (allowed == enforced_) {
    return;
  }
  for (AcceptedConnection& accepted : connections_) {
    const fabric::Endpoint* endpoint = accepted.connection().endpoint();
    if (endpoint != nullptr && !allowed->admit(endpoint->properties().peer)) {
      accepted.connection().fail(Error::with_text(Errc::rejected, [] {
        return std::string("hanging up: the peer is outside the new `allow`");
      }));
      accepted.poll_soon();
    }
  }
  enforced_ = std::move(allowed);
}

std::vector<std::unique_ptr<AcceptedConnection>> ServerTransport::poll(Time now) {
  if (listener_) {
    accept(now);
  }
  if (sweep_at_ <= now) {
    sweep(now);
  }
  std::vector<std::unique_ptr<AcceptedConnection>> fresh;
  std::vector<Balancer::AcceptedEndpoint> arrived = balancer_->take(member_);
  follow_allow_list();
  for (Balancer::AcceptedEndpoint& accepted : arrived) {
    try {
      // Another thread may have admitted the peer under an older list.
      if (!check_allowed(*enforced_, accepted.endpoint->properties().peer)) {
        continue;
      }
      if (!accepted.endpoint->properties().keeps_alive && options_.probe_interval != Duration{}) {
        sweep_at_ = std::min(sweep_at_, now + options_.probe_interval);
      }
      fresh.push_back(std::make_unique<AcceptedConnection>(
          std::move(accepted), options_, context_.environment, context_.identities));
      connections_.push_back(*fresh.back());
    } catch (const std::exception& failure) {
      complain(failure.what());
    }
  }
  return fresh;
}

}  // namespace rpcrdma::transport
