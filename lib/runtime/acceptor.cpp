#include "runtime/acceptor.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/log.hpp"

namespace rpcrdma::runtime {
namespace {

using namespace std::chrono_literals;

/// After running out of descriptors, say. No new edge comes for the peers that still wait.
constexpr Duration retry_interval = 100ms;
constexpr Duration drain_check_interval = 10ms;
/// So that a crowd of new peers leaves time for the old ones.
constexpr int max_accepts_per_poll = 16;

}  // namespace

Acceptor::Acceptor(Loop& loop, Options options, const rpcrdma_handlers& handlers,
                   std::string_view address)
    : loop_(loop),
      options_(std::move(options)),
      handlers_(handlers),
      listeners_(std::in_place, address, options_, config_for(options_)),
      rota_(std::make_shared<Rota>(options_.max_connections)),
      member_(rota_->join()) {
  const Address local = listeners_->address();
  info_.fabric = listeners_->fabric_name();
  info_.device = "";
  info_.local = local.storage();
  name_ = fmt::format("{} on {}", local.to_string(), info_.fabric);
  watch();
  log(options_, LogLevel::info, name_, "listening");
}

Acceptor::Acceptor(Loop& loop, const Acceptor& shared, const rpcrdma_handlers& handlers)
    : loop_(loop),
      options_(shared.options_),
      handlers_(handlers),
      info_(shared.info_),
      name_(shared.name_),
      rota_(shared.rota_),
      member_(rota_->join()) {
  try {
    watch();
  } catch (...) {
    rota_->leave(member_);
    throw;
  }
}

void Acceptor::watch() {
  loop_.watch(*this, std::array{member_.doorbell.value().get()});
  if (listeners_) {
    loop_.watch(*this, std::array{listeners_->descriptor()});
  }
}

void Acceptor::stop_accepting() {
  loop_.unwatch(*this);
  listeners_.reset();
  rota_->leave(member_);
}

void Acceptor::drain(void (*done)(void*), void* context) {
  stop_accepting();
  for (Link& link : links_) {
    link.drain();
  }
  drained_ = done;
  drained_context_ = context;
  try_at_ = {};
  draining_ = true;
  loop_.touch(*this);
}

bool Acceptor::finish_draining(Time now) {
  if (!std::ranges::all_of(links_, &Link::has_ended)) {
    try_at_ = now + drain_check_interval;
    return true;
  }
  draining_ = false;
  if (drained_ != nullptr) {
    drained_(drained_context_);
  }
  return true;
}

void Acceptor::close() {
  stop_accepting();
  while (Link* link = take_front(links_)) {
    link->abort();
  }
  closed_ = true;
  draining_ = false;
  try_at_ = never;
  loop_.touch(*this);
}

void Acceptor::admit(std::unique_ptr<fabric::Endpoint> endpoint) {
  const Address peer = endpoint->properties().peer;
  if (!admits(options_.allow, peer)) {
    log(options_, LogLevel::error, name_,
        fmt::format("turned away {}, which is outside `allow`", peer.to_string()));
  } else if (!rota_->assign(std::move(endpoint))) {
    log(options_, LogLevel::error, name_,
        fmt::format("turned away {}: all {} of `max_connections` are in use", peer.to_string(),
                    options_.max_connections));
  }
}

void Acceptor::adopt_arrivals() {
  for (Rota::Arrival& arrival : rota_->take(member_)) {
    try {
      auto link = std::make_unique<Link>(loop_, options_, handlers_, std::move(arrival));
      links_.push_back(*link);
      loop_.adopt(std::move(link));
    } catch (const std::exception& failure) {
      log(options_, LogLevel::error, name_, failure.what());
    }
  }
}

void Acceptor::accept(Time now) {
  try {
    for (int accepted = 0; accepted < max_accepts_per_poll; ++accepted) {
      auto endpoint = listeners_ ? listeners_->accept() : nullptr;
      if (!endpoint) {
        return;
      }
      admit(std::move(endpoint));
    }
    try_at_ = now;
  } catch (const std::exception&) {
    log(options_, LogLevel::error, name_, current_error().text);
    try_at_ = now + retry_interval;
  }
}

bool Acceptor::poll(Time now) {
  if (try_at_ > now) {
    loop_.schedule(*this, try_at_);
    return false;
  }
  try_at_ = never;
  if (draining_) {
    return finish_draining(now);
  }
  try {
    accept(now);
    adopt_arrivals();
  } catch (const std::exception& failure) {
    log(options_, LogLevel::error, name_, failure.what());
    try_at_ = std::min(try_at_, now + retry_interval);
  }
  return true;
}

}  // namespace rpcrdma::runtime
