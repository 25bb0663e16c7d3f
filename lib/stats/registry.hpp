// Hands out the records of a process's file.
//
// A record has one writer, which counts in it without a lock. The library keeps nothing there that
// it acts on. A child of fork() finds all records blank, and has no file until it writes to one.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "stats/format.hpp"
#include "stats/shared_pages.hpp"

namespace rpcrdma::stats {

class ProcedureTable;

/// Any thread may use it. Its lock is taken when something begins or ends, and not for a call.
class Registry : Immovable {
 public:
  static Registry& of_process();

  /// One that was put back, with its counters, or a blank one. Throws std::bad_alloc.
  template <typename Record>
  Record& take() {
    static_assert(sizeof(Record) <= record_size);
    return *static_cast<Record*>(take(Record::kind));
  }
  template <typename Record>
  void put(Record& record) noexcept {
    put(Record::kind, &record);
  }

  /// The same for a loop's table, which keeps its rows.
  ProcedureTable& take_table();
  void put_table(ProcedureTable& table) noexcept;

  /// Sees to it that the process has its file, before a blank record is filled in.
  void share() noexcept;
  void turn_away(Refusal why) noexcept;
  /// Once a record has been taken.
  void note_relay() noexcept;
  /// Keeps the last error of a connection that ends.
  void remember(const SocketAddress& peer, const LastError& error) noexcept;

 private:
  struct Spares {
    /// It has room for all that were made, so that put() cannot fail.
    std::vector<void*> idle;
    std::size_t made = 0;

    void* take();
  };

  Registry() = default;

  void* take(Kind kind);
  void put(Kind kind, void* record) noexcept;
  void* make_record();
  void share_under_lock() noexcept;

  static const int fork_handlers_;

  std::mutex mutex_;
  SharedPages pages_;
  MutableBytes unused_;
  ProcessRecord* process_ = nullptr;
  /// By Kind.
  std::array<Spares, raw(Kind::procedures) + 1> records_;
  Spares tables_;
};

/// Lets a reader know whether it has seen a part of `change`.
template <typename Record, typename Change>
void revise(Record& record, Change change) {
  const std::atomic_ref revision(record.head.revision);
  revision.fetch_or(1);
  record.head.kind = Record::kind;
  change();
  revision.fetch_add(1);
}

}  // namespace rpcrdma::stats
