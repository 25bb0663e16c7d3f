#pragma once

#include <algorithm>

#include "base/options.hpp"
#include "relay/buffer_budget.hpp"
#include "relay/reply_cache.hpp"
#include "relay/slots.hpp"
#include "relay/xid_locks.hpp"

namespace rpcrdma::relay {

/// How `process_memory` is divided. The last eighth is left for the one record that may exceed the
/// BufferBudget.
struct MemoryShares {
  explicit MemoryShares(const Options& options)
      : library(std::max(options.process_memory / 8 * 3, 64 * kib)),
        records(options.process_memory / 8 * 3),
        kept_replies(std::max(options.process_memory / 8, 4 * mib)) {}

  std::size_t library;
  std::size_t records;
  std::size_t kept_replies;
};

/// What the relays of all threads have in common.
struct SharedState {
  explicit SharedState(const Options& options)
      : buffers(MemoryShares(options).records),
        replies(MemoryShares(options).kept_replies, std::size_t{2} * options.credits),
        max_idle_streams(options.resvport ? 128 : 512) {}

  BufferBudget buffers;
  XidLocks xids;
  ReplyCache replies;
  /// Those that RDMA clients have, or will need for their streams.
  Slots descriptors;
  /// The streams that stay open only for RPCSEC_GSS resends. Each takes one of the ports.
  Slots idle_streams;
  std::size_t max_idle_streams;
};

}  // namespace rpcrdma::relay
