#pragma once

#include "binding/catalog.hpp"
#include "memory/exposure.hpp"
#include "memory/quota.hpp"
#include "memory/receive_queue.hpp"
#include "protocol/credits.hpp"
#include "protocol/long_replies.hpp"
#include "stats/entry.hpp"
#include "wire/header.hpp"
#include "wire/private_data.hpp"

namespace rpcrdma::protocol {

inline constexpr Errc try_later = memory::Registrar::try_later;

/// What the connections of one loop share. It outlives them.
struct Environment {
  [[nodiscard]] stats::Registry* registry_for(const Options& options) const {
    return options.stats ? registry : nullptr;
  }

  binding::Catalog catalog;
  memory::Announced announced;
  memory::Budget* budget = &memory::Budget::of_process();
  /// Where rpcrdma-stat finds the figures. Without one, they stay private.
  stats::Registry* registry = nullptr;
};

/// The outcome of RFC 8797's exchange, as seen from this end.
struct Negotiated {
  std::size_t send_threshold = wire::default_threshold;
  std::size_t receive_threshold = wire::default_threshold;
  /// The peer may invalidate our handles (a client), or we the peer's (a server).
  bool remote_invalidation = false;
  /// What both ends have offered.
  wire::Features features = wire::Features::none;
  /// That includes wire::Features::no_reply.
  bool no_reply = false;
  /// Both have offered wire::Features::identity, so the server ends a path's old connection before
  /// it serves the new one.
  bool identity = false;
  /// The marks that our calls may carry in their credit field, and that the peer's may.
  std::uint32_t own_marks = 0;
  std::uint32_t peer_marks = 0;
};

/// A message that has arrived, and the buffer that holds it.
struct Arrival {
  Xid xid;
  std::uint32_t credit;
  /// Null for RDMA_MSG without chunks.
  const wire::Header* header;
  Bytes payload;
  memory::BufferPool::Buffer buffer;
};

enum class ConnectionState : std::uint8_t { connecting, established, failed, detached };

/// What a connection's requester and responder share: the fabric, the pools and the credits.
/// Only this folder and its tests use it.
struct Resources : Immovable {
  Resources(Role side, Options settings, const Environment& environment);

  /// What the pools of a new connection lock.
  static std::size_t least_locked(std::size_t buffer_size) {
    return 2 * memory::BufferPool::slab_size_for(buffer_size);
  }

  /// Posts Receives for all that the peer may send.
  Errc top_up() { return receives.fill(credits.receives_owed(), credits.receives_wanted()); }

  /// Sees to it that the send queue has a buffer. False if memory is short.
  bool reserve_send() {
    const bool had_grown = sends.pool().has_grown();
    const Errc why = sends.reserve();
    needs_review |= sends.pool().has_grown() != had_grown;  // it will have to be trimmed
    return why == Errc{};
  }
  /// Queues a Send. The send queue has a buffer reserved.
  void send(const wire::Header& header, const Gather& payload, std::optional<Handle> invalidate,
            bool notify);
  /// The same for a message without chunks.
  void send_bare(Xid xid, std::uint32_t credit, const Gather& payload);

  /// Ends the connection; the first reason is the one that is kept.
  void fail(Error why);
  /// Keeps the cause for the log. RDMA_ERROR cannot tell the peer which limit it has met.
  void note_refusal(Xid xid, std::string_view why) noexcept;

  const Role role;
  const Options options;
  const binding::Catalog& catalog;
  ConnectionState state = ConnectionState::detached;
  /// As Connection::needs_review(). Whatever queues work other than a Send without chunks, needs a
  /// timer, or has something to report, sets it.
  bool needs_review = true;
  stats::ConnectionEntry entry;
  /// They go on from those of the last connection that had the entry's record.
  Counters& counters = entry.record().counters;
  /// That of the latest pass. Only figures depend on it.
  Time time;
  Negotiated negotiated;
  Error failure;
  /// The fabric has yet to report the end of the connection, but it is known to be coming.
  bool peer_has_left = false;
  /// Lines for the log. The connection's owner takes them.
  std::vector<std::string> refusals;

  Credits credits{role, options, entry.record().credits};
  LongReplies long_replies{options.max_message};

  // Declared in the order of their dependence, so that they are destroyed safely.
  std::unique_ptr<fabric::Endpoint> endpoint;
  memory::Registrar registrar;
  memory::Quota call_quota;
  memory::Quota request_quota;
  memory::BulkPool bulk;
  memory::ReceiveQueue receives;
  memory::SendQueue sends;
  memory::Bouncer bouncer;
  memory::Exposer exposer;
};

}  // namespace rpcrdma::protocol
