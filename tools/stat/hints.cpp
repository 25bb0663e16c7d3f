#include "hints.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/bytes.hpp"
#include "procfs.hpp"

namespace rpcrdma::stat_tool {
namespace {

/// A connection starts with one credit, so each may wait once for no fault of anybody's.
bool waits_often(std::uint64_t waits, std::uint64_t calls, const Process& process) {
  return waits >= 10 + process.connections.size() && waits >= calls / 100;
}

std::string on_credits(const Process& process, const Counters& counters) {
  if (waits_often(counters.credit_waits, counters.calls_sent, process)) {
    return "calls wait for credits; raise `credits` at both ends, or `nconnect` at the client";
  }
  // Our own client keeps one credit for a probe.
  const auto full = std::ranges::find_if(process.connections, [](const Connection& each) {
    return each.role == Role::server && each.peer && each.credits_in_use > 1 &&
           each.credits_in_use + 1 >= each.credits_granted;
  });
  return full == process.connections.end()
             ? ""
             : fmt::format(
                   "{} is using all its credits, so its further calls wait; if this server keeps "
                   "up, raise `credits` here, or `nconnect` at the client",
                   full->peer->to_string());
}

std::string on_memory_waits(const Process& process, const Counters& counters) {
  return std::ranges::any_of(process.connections, &Connection::waits_for_memory) ||
                 waits_often(counters.memory_waits, counters.calls_sent + counters.calls_received,
                             process)
             ? "calls wait for memory; raise `connection_memory` and `process_memory`, and on a "
               "device `ulimit -l`"
             : "";
}

std::string on_copies(const Process& process, const Counters& counters) {
  // Small pieces are left out, since they are copied because that is faster.
  constexpr auto causes = std::to_array<std::pair<Counter, const char*>>({
      {&Counters::bounced_unannounced_bytes,
       "the program has not announced its buffers; have it register them with the library"},
      {&Counters::bounced_scattered_bytes,
       "messages lie in more than 16 pieces; have the program use fewer, larger buffers"},
      {&Counters::bounced_unregistrable_bytes,
       "the device cannot use the program's memory; unset RDMAV_FORK_SAFE, and in place of siw "
       "use fabric=iwarp"},
      {&Counters::bounced_forced_bytes, "bounce=on is set; remove that option"},
  });
  const auto copied = [&](const auto& cause) {
    const bool is_meant = process.is_relay && cause.first == &Counters::bounced_unannounced_bytes;
    return is_meant ? 0 : counters.*cause.first;
  };
  const auto& worst = *std::ranges::max_element(causes, {}, copied);
  return copied(worst) >= std::max<std::uint64_t>(mib, counters.chunk_bytes() / 4)
             ? fmt::format("data is being copied, because {}", worst.second)
             : "";
}

std::string on_locked_memory(const Process& process, const Counters& /*counters*/) {
  const auto& [bytes, limit] = process.locked;
  const bool has_refused = process.turned_away[raw(stats::Refusal::locked_memory)] != 0;
  // A server refuses peers well below the limit, to leave room for the calls of those it has.
  return limit && bytes != 0 && bytes >= *limit / 10 * (has_refused ? 2 : 8)
             ? "locked memory is nearly used up; raise `ulimit -l`, or LimitMEMLOCK= in the "
               "service's unit"
             : "";
}

std::string on_fabric(const Process& process, const Counters& /*counters*/) {
  const auto built_in = std::ranges::find_if(process.listeners, [](const Listener& each) {
    return each.fabric == "iwarp" && each.local && !each.local->is_loopback();
  });
  return built_in != process.listeners.end() && host_has_device()
             ? fmt::format(
                   "{} is served by the built-in fabric although this host has an RDMA device; "
                   "remove fabric=iwarp, or see why with `rdma_rpcping --devices`",
                   built_in->local->to_string())
             : "";
}

}  // namespace

std::vector<Hint> find_hints(const Process& process, const Counters& counters) {
  constexpr std::array checks{
      std::pair{"credits", &on_credits}, std::pair{"memory", &on_memory_waits},
      std::pair{"copies", &on_copies}, std::pair{"locked_memory", &on_locked_memory},
      std::pair{"fabric", &on_fabric}};
  std::vector<Hint> hints;
  for (const auto& [cause, check] : checks) {
    if (std::string text = check(process, counters); !text.empty()) {
      hints.push_back({cause, std::move(text)});
    }
  }
  return hints;
}

}  // namespace rpcrdma::stat_tool
