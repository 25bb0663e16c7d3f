#pragma once

#include <array>
#include <cstdint>
#include <utility>

namespace rpcrdma {

/// What one connection has done, over all its reconnects. docs/counters.md explains each.
struct Counters {
  std::uint64_t calls_sent = 0;
  std::uint64_t replies_received = 0;
  std::uint64_t calls_received = 0;
  std::uint64_t replies_sent = 0;

  std::uint64_t inline_bytes = 0;
  std::uint64_t read_chunk_bytes = 0;
  std::uint64_t write_chunk_bytes = 0;
  std::uint64_t long_call_bytes = 0;
  std::uint64_t long_reply_bytes = 0;
  std::uint64_t kept_replies = 0;

  std::uint64_t bounced_unannounced_bytes = 0;
  std::uint64_t bounced_small_bytes = 0;
  std::uint64_t bounced_scattered_bytes = 0;
  std::uint64_t bounced_unregistrable_bytes = 0;
  std::uint64_t bounced_forced_bytes = 0;

  std::uint64_t registrations = 0;
  std::uint64_t local_invalidations = 0;
  std::uint64_t remote_invalidations = 0;
  std::uint64_t receive_buffer_gets = 0;
  std::uint64_t receive_buffer_puts = 0;
  std::uint64_t pool_bytes = 0;
  std::uint64_t pool_busy_bytes = 0;
  std::uint64_t credit_waits = 0;
  std::uint64_t memory_waits = 0;

  std::uint64_t errors_sent = 0;
  std::uint64_t errors_received = 0;
  std::uint64_t dropped_malformed = 0;
  std::uint64_t dropped_unknown_xid = 0;
  std::uint64_t dropped_oversize = 0;
  std::uint64_t dropped_late = 0;
  std::uint64_t dropped_over_limit = 0;
  std::uint64_t dropped_unanswered = 0;
  std::uint64_t timeouts = 0;
  std::uint64_t probes = 0;
  std::uint64_t reconnects = 0;
  std::uint64_t retransmits = 0;

  [[nodiscard]] std::uint64_t chunk_bytes() const {
    return read_chunk_bytes + write_chunk_bytes + long_call_bytes + long_reply_bytes;
  }
  /// Of RPC messages, in both directions.
  [[nodiscard]] std::uint64_t bytes() const { return inline_bytes + chunk_bytes(); }
};

using Counter = std::uint64_t Counters::*;

inline constexpr auto counter_names = std::to_array<std::pair<const char*, Counter>>({
    {"calls_sent", &Counters::calls_sent},
    {"replies_received", &Counters::replies_received},
    {"calls_received", &Counters::calls_received},
    {"replies_sent", &Counters::replies_sent},
    {"inline_bytes", &Counters::inline_bytes},
    {"read_chunk_bytes", &Counters::read_chunk_bytes},
    {"write_chunk_bytes", &Counters::write_chunk_bytes},
    {"long_call_bytes", &Counters::long_call_bytes},
    {"long_reply_bytes", &Counters::long_reply_bytes},
    {"bounced_unannounced_bytes", &Counters::bounced_unannounced_bytes},
    {"bounced_small_bytes", &Counters::bounced_small_bytes},
    {"bounced_scattered_bytes", &Counters::bounced_scattered_bytes},
    {"bounced_unregistrable_bytes", &Counters::bounced_unregistrable_bytes},
    {"bounced_forced_bytes", &Counters::bounced_forced_bytes},
    {"registrations", &Counters::registrations},
    {"local_invalidations", &Counters::local_invalidations},
    {"remote_invalidations", &Counters::remote_invalidations},
    {"receive_buffer_gets", &Counters::receive_buffer_gets},
    {"receive_buffer_puts", &Counters::receive_buffer_puts},
    {"pool_bytes", &Counters::pool_bytes},
    {"pool_busy_bytes", &Counters::pool_busy_bytes},
    {"credit_waits", &Counters::credit_waits},
    {"memory_waits", &Counters::memory_waits},
    {"errors_sent", &Counters::errors_sent},
    {"errors_received", &Counters::errors_received},
    {"dropped_malformed", &Counters::dropped_malformed},
    {"dropped_unknown_xid", &Counters::dropped_unknown_xid},
    {"dropped_oversize", &Counters::dropped_oversize},
    {"dropped_late", &Counters::dropped_late},
    {"dropped_over_limit", &Counters::dropped_over_limit},
    {"dropped_unanswered", &Counters::dropped_unanswered},
    {"timeouts", &Counters::timeouts},
    {"probes", &Counters::probes},
    {"reconnects", &Counters::reconnects},
    {"retransmits", &Counters::retransmits},
    {"kept_replies", &Counters::kept_replies},
});
static_assert(counter_names.size() * sizeof(std::uint64_t) == sizeof(Counters));

}  // namespace rpcrdma
