// The record of one listener or connection, for as long as that exists.
#pragma once

#include <memory>
#include <string_view>

#include "base/address.hpp"
#include "stats/registry.hpp"

namespace rpcrdma::stats {

/// What a Description is made from.
struct Subject {
  State state;
  Role role;
  std::string_view fabric;
  std::size_t bulk_limit;
  Address local;
  Address peer{};
  std::string_view device{};
};

template <typename Record>
class Entry : Immovable {
 public:
  /// Without a registry, the record is in private memory. Throws std::bad_alloc.
  explicit Entry(Registry* registry);
  ~Entry();

  Record& record() { return record_; }
  [[nodiscard]] const Record& record() const { return record_; }
  /// State::unused at first, and after a fork.
  [[nodiscard]] State state() const { return record_.description.state; }
  void describe(const Subject& subject, Time now) noexcept;
  void turn_away(Refusal why) const noexcept;

 protected:
  Registry* const registry_;

 private:
  const std::unique_ptr<Record> private_;
  Record& record_;
};

using ListenerEntry = Entry<ListenerRecord>;

class ConnectionEntry : public Entry<ConnectionRecord> {
 public:
  explicit ConnectionEntry(Registry* registry);
  ~ConnectionEntry();

  void note_error(std::string_view text, Time now) noexcept;
};

}  // namespace rpcrdma::stats
