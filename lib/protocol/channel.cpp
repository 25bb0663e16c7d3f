#include "protocol/channel.hpp"

#include <fmt/core.h>

namespace rpcrdma::protocol {
namespace {

/// On a small device, callbacks get at most a quarter of the Receives.
std::uint32_t credits_for(const Channel& channel, bool forward) {
  const std::size_t depth = channel.endpoint->properties().receive_depth;
  const std::size_t reverse =
      std::clamp<std::size_t>(depth / 4, 1, channel.options.callback_credits);
  const std::size_t credits =
      forward ? std::min<std::size_t>(channel.options.credits + (channel.probes() ? 1 : 0),
                                      depth - reverse)
              : reverse;
  return static_cast<std::uint32_t>(credits);
}

}  // namespace

Channel::Channel(Role side, Options settings, const Environment& environment)
    : role(side),
      options(std::move(settings)),
      catalog(environment.catalog),
      registrar(side, *environment.budget, environment.announced, counters),
      call_quota(memory::Quota::Side::requester, *environment.budget, options),
      request_quota(memory::Quota::Side::responder, *environment.budget, options),
      bulk(*environment.budget, options),
      receives(registrar, options.inline_size),
      sends(registrar, options.inline_size),
      bouncer(options.bounce, bulk, registrar, counters),
      exposer(registrar, bouncer, sends, counters) {}

std::uint32_t Channel::max_wish() const {
  return credits_for(*this, role == Role::client);
}

std::uint32_t Channel::max_grant() const {
  return credits_for(*this, role == Role::server);
}

std::size_t Channel::receive_depth(const Options& options) {
  const std::size_t reverse = options.callback_credits;
  return std::max(options.credits + reverse + memory::ReceiveQueue::batch, 4 * reverse);
}

void Channel::send(const wire::Header& header, const Gather& payload,
                   std::optional<Handle> invalidate, bool notify) {
  const MutableBytes room = sends.send(encoded_size(header) + payload.size(), invalidate, notify);
  payload.copy_to(encode(header, room));
  counters.inline_bytes += payload.size();
}

void Channel::send_bare(Xid xid, std::uint32_t credit, const Gather& payload) {
  const MutableBytes room = sends.send(wire::min_header_size + payload.size(), std::nullopt, false);
  payload.copy_to(wire::encode_bare(xid, credit, room));
  counters.inline_bytes += payload.size();
}

[[gnu::cold, gnu::noinline]] void Channel::fail(Error why) {
  if (endpoint && !failure) {
    // Our last replies may still be delivered. Our calls may not: they are about to be resent.
    if (awaited_replies == 0 && why.code != Errc::timed_out) {
      endpoint->close();
    } else {
      endpoint->stop();
    }
    failure = std::move(why);
  }
}

[[gnu::cold, gnu::noinline]] void Channel::note_refusal(Xid xid, std::string_view why) noexcept {
  constexpr std::size_t max_kept = 16;
  try {
    if (refusals.size() < max_kept) {
      refusals.push_back(fmt::format("refused XID {:#010x}: {}", raw(xid), why));
    }
  } catch (const std::exception&) {  // NOLINT(*-empty-catch): the refusal itself still goes out
  }
}

}  // namespace rpcrdma::protocol
