// Answers a resent call that must not run twice.
//
// The server sees each connection as a client of its own, so its reply cache cannot know a call
// that comes again on a new connection. This keeps the latest replies of each connection instead.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <variant>

#include "relay/call_key.hpp"
#include "relay/redirect.hpp"
#include "relay/sorted_set.hpp"

namespace rpcrdma::relay {

/// Shared by all threads.
class ReplyCache : Immovable {
  struct History;
  /// Numbers connections from 1, in the order of their first calls.
  using Serial = std::uint64_t;

 public:
  using Reply = std::vector<std::byte>;
  /// A call's reply or, for RPCSEC_GSS, the way to the stream that it took.
  using Original = std::variant<std::shared_ptr<const Reply>, std::shared_ptr<RedirectInbox>>;

  /// One connection's use of the cache. Only that connection's thread uses it.
  class Client : Immovable {
   public:
    explicit Client(ReplyCache& cache) : cache_(cache) {}

    /// Sees every call of the connection, in order. Throws std::bad_alloc.
    void note_call(const Origin& origin, Xid xid);
    /// Of the calls of other connections, the latest that `key` may be a resend of.
    std::optional<Original> find(const CallKey& key, Time now);
    /// Whether a reply of that size is ever kept.
    [[nodiscard]] bool takes(std::size_t size) const;
    /// Makes room only among this connection's own entries. False if the cache is full.
    bool keep(const CallKey& key, Original original, Time now);
    /// What the connection has kept lasts for `lifetime` from now.
    void end(Time now) noexcept;

   private:
    ReplyCache& cache_;
    std::optional<Xid> first_xid_;
    Serial serial_ = 0;
    /// Connections before this one are of earlier runs of the program.
    Serial run_ = 0;
    bool made_second_call_ = false;
    /// From the first keep() until end().
    std::optional<std::list<History>::iterator> history_;
  };

  static constexpr Duration lifetime = std::chrono::minutes(10);

  ReplyCache(std::size_t limit, std::size_t replies_per_connection)
      : limit_(limit), replies_per_connection_(replies_per_connection) {}

 private:
  struct Entry {
    CallKey key;
    Original original;
    std::size_t cost = 0;
    const History* history = nullptr;
    SetHook by_key;
  };

  struct History {
    Serial serial = 0;
    Xid first_xid{};
    bool made_second_call = false;
    /// The oldest first.
    std::list<Entry> entries;
    std::size_t cost = 0;
    Time ended_at = never;
  };

  /// Of the latest connection that began with an XID, whether or not it has kept a reply.
  struct Beginning {
    std::pair<Origin, Xid> key;
    Serial serial = 0;
    /// The first connection of its run of the program, or 0 if no earlier run is known.
    Serial run = 0;
    bool made_second_call = false;
    SetHook by_key;
  };

  /// Returns the connection's run.
  Serial begin(const Origin& origin, Xid xid, Serial serial);
  [[nodiscard]] Serial latest_run(const Origin& origin) const;
  [[nodiscard]] std::size_t limit_per_connection() const { return limit_ / 16; }
  void drop_oldest(History& history);
  void expire(Time now);

  std::size_t limit_;
  std::size_t replies_per_connection_;
  std::mutex mutex_;
  std::size_t cost_ = 0;
  SortedSet<Entry, &Entry::by_key, &Entry::key> entries_;
  std::list<History> active_;
  /// In the order in which they ended.
  std::list<History> ended_;
  Serial last_serial_ = 0;
  SortedSet<Beginning, &Beginning::by_key, &Beginning::key> beginnings_by_key_;
  /// The oldest first.
  std::list<Beginning> beginnings_;
};

}  // namespace rpcrdma::relay
