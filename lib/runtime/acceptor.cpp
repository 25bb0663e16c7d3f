#include "runtime/acceptor.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/log.hpp"

namespace rpcrdma::runtime {
namespace {

/// After running out of descriptors, say. No new edge comes for the peers that still wait.
constexpr std::chrono::milliseconds retry_interval(100);
/// So that a crowd of new peers leaves time for the old ones.
constexpr int max_accepts_per_poll = 16;

}  // namespace

Acceptor::Acceptor(Loop& loop, Options options, const rpcrdma_handlers& handlers,
                   std::string_view address)
    : loop_(loop),
      options_(std::move(options)),
      handlers_(handlers),
      listeners_(listen(address, options_)) {
  const Address local = listeners_.all.front()->address();
  info_.fabric = listeners_.fabric_name;
  info_.device = "";
  info_.local = local.storage();
  name_ = fmt::format("{} on {}", local.to_string(), info_.fabric);
  for (const auto& listener : listeners_.all) {
    loop_.watch(*this, std::array{listener->descriptor()});
  }
  log(options_, LogLevel::info, name_, "listening");
}

void Acceptor::close() {
  loop_.unwatch(*this);
  listeners_.all.clear();
  while (Link* link = take_front(links_)) {
    link->close();
  }
  loop_.touch(*this);
}

void Acceptor::admit(std::unique_ptr<fabric::Endpoint> endpoint) {
  const Address& peer = endpoint->properties().peer;
  if (!options_.allow.empty() && std::ranges::none_of(options_.allow, [&peer](const Network& each) {
        return each.contains(peer);
      })) {
    log(options_, LogLevel::error, name_,
        fmt::format("turned away {}, which is outside `allow`", peer.to_string()));
    return;
  }
  auto link = std::make_unique<Link>(loop_, options_, handlers_, std::move(endpoint));
  links_.push_back(*link);
  loop_.adopt(std::move(link));
}

bool Acceptor::poll(Time now) {
  if (try_at_ > now) {
    loop_.schedule(*this, try_at_);
    return false;
  }
  try_at_ = never;
  for (const auto& listener : listeners_.all) {
    try {
      int accepted = 0;
      while (auto endpoint = accepted++ < max_accepts_per_poll ? listener->accept() : nullptr) {
        admit(std::move(endpoint));
      }
      try_at_ = accepted > max_accepts_per_poll ? now : try_at_;
    } catch (const std::exception& failure) {
      log(options_, LogLevel::error, name_, failure.what());
      try_at_ = std::min(try_at_, now + retry_interval);
    }
  }
  return true;
}

}  // namespace rpcrdma::runtime
