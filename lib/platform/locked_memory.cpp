#include "platform/locked_memory.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/log.hpp"
#include "fabric/verbs/verbs.hpp"
#include "protocol/resources.hpp"

namespace rpcrdma::platform {

void check_locked_memory(const Options& options, const fabric::Config& config) {
  const memory::Memlock memlock = memory::Memlock::of_process();
  const bool is_first = memory::Budget::of_process().lasting == 0;
  const std::size_t room = memlock.limit - std::min(memlock.limit, is_first ? memlock.pinned : 0);
  const std::size_t pools = protocol::Resources::least_locked(options.inline_size);
  if (memlock.exempt || room >= pools + 2 * mib) {
    return;
  }
  const std::string remedy =
      fmt::format("RLIMIT_MEMLOCK is {} KiB; {}", memlock.limit / kib, how_to_raise_memlock);
  // An adapter's queues count too, and only trying tells how much.
  const auto fits = [&](std::size_t size) {
    return room >= size &&
           (!is_first || fabric::verbs::can_lock_connection(config, memory::Pages(size).bytes()));
  };
  if (!fits(pools)) {
    throw Failure(Errc::locked_memory,
                  "cannot listen on verbs: not even one connection can be locked; " + remedy);
  }
  if (room <= pools + mib || !fits(pools + mib)) {
    log(options, LogLevel::error, "verbs", "calls of 1 MiB will be refused: " + remedy);
  }
}

}  // namespace rpcrdma::platform
