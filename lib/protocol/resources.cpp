#include "protocol/resources.hpp"

#include <fmt/format.h>

namespace rpcrdma::protocol {

Resources::Resources(Role side, Options settings, const Environment& environment)
    : role(side),
      options(std::move(settings)),
      catalog(environment.catalog),
      entry(environment.registry_for(options)),
      registrar(side, *environment.budget, environment.announced, counters),
      call_quota(memory::Quota::Side::requester, *environment.budget, options),
      request_quota(memory::Quota::Side::responder, *environment.budget, options),
      bulk(*environment.budget, options),
      receives(registrar),
      sends(registrar),
      bouncer(options.bounce, bulk, registrar, counters),
      exposer(registrar, bouncer, sends, counters) {}

void Resources::send(const wire::Header& header, const Gather& payload,
                     std::optional<Handle> invalidate, bool notify) {
  const MutableBytes room = sends.send(encoded_size(header) + payload.size(), invalidate, notify);
  payload.copy_to(encode(header, room));
  counters.inline_bytes += payload.size();
}

void Resources::send_bare(Xid xid, std::uint32_t credit, const Gather& payload) {
  const MutableBytes room = sends.send(wire::min_header_size + payload.size(), std::nullopt, false);
  payload.copy_to(wire::encode_bare(xid, credit, room));
  counters.inline_bytes += payload.size();
}

[[gnu::cold, gnu::noinline]] void Resources::fail(Error why) {
  if (endpoint && !failure) {
    // Our last replies may still be delivered. Our calls may not: they are about to be resent.
    if (credits.in_flight() == 0 && why.code != Errc::timed_out) {
      endpoint->close();
    } else {
      endpoint->stop();
    }
    failure = std::move(why);
    state = ConnectionState::failed;
    needs_review = true;
  }
}

[[gnu::cold, gnu::noinline]] void Resources::note_refusal(Xid xid, std::string_view why) noexcept {
  constexpr std::size_t max_kept = 16;
  needs_review = true;
  try {
    if (refusals.size() < max_kept) {
      refusals.push_back(fmt::format("refused XID {:#010x}: {}", raw(xid), why));
    }
  } catch (const std::exception&) {  // NOLINT(*-empty-catch): the refusal itself still goes out
  }
}

}  // namespace rpcrdma::protocol
