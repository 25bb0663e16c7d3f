#pragma once

#include "binding/catalog.hpp"
#include "memory/exposure.hpp"
#include "memory/quota.hpp"
#include "memory/receive_queue.hpp"
#include "wire/header.hpp"
#include "wire/private_data.hpp"

namespace rpcrdma::protocol {

inline constexpr Errc try_later = memory::Registrar::try_later;

/// What the connections of one loop share. It outlives them.
struct Environment {
  binding::Catalog catalog;
  memory::Announced announced;
  memory::Budget* budget = &memory::Budget::of_process();
};

/// The outcome of RFC 8797's exchange, as seen from this end.
struct Terms {
  std::size_t send_threshold = wire::default_threshold;
  std::size_t receive_threshold = wire::default_threshold;
  /// The peer may invalidate our handles (a client), or we the peer's (a server).
  bool remote_invalidation = false;
  /// Both ends have offered wire::Features::no_reply.
  bool no_reply = false;
};

/// A message that has arrived, and the buffer that holds it.
struct Arrival {
  const wire::Header& header;
  Bytes payload;
  memory::BufferPool::Buffer buffer;
};

/// What a connection's requester and responder share: the fabric, the pools and the Receives.
struct Channel : Immovable {
  Channel(Role side, Options settings, const Environment& environment);

  /// The most calls that we keep in flight, and the most that we grant.
  [[nodiscard]] std::uint32_t max_wish() const;
  [[nodiscard]] std::uint32_t max_grant() const;
  /// Whether a credit is kept back for probes (RFC 8267, section 6.7.2).
  [[nodiscard]] bool probes() const {
    return role == Role::client && options.probe_interval != Duration{};
  }
  /// How many Receives the fabric should have room for.
  static std::size_t receive_depth(const Options& options);
  /// What the pools of a new connection lock.
  static std::size_t least_locked(const Options& options) {
    return 2 * memory::BufferPool::slab_size_for(options.inline_size);
  }

  /// Posts Receives for all that the peer may send.
  Errc top_up() { return receives.fill(receives_owed(), receives_owed()); }
  [[nodiscard]] std::size_t receives_owed() const { return awaited_replies + open_grants; }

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
  Counters counters;
  Terms terms;
  Error failure;
  /// The fabric has yet to report the end of the connection, but it is known to be coming.
  bool peer_has_left = false;
  /// Lines for the log. The connection's owner takes them.
  std::vector<std::string> refusals;

  /// Each stands for one Receive that has to be posted.
  std::size_t awaited_replies = 0;
  std::size_t open_grants = 0;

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
