// Which procedures have had long replies lately. Offering room for those at once saves the round
// trip that a kept reply costs.
#pragma once

#include <algorithm>
#include <boost/container/static_vector.hpp>

#include "wire/rpc.hpp"

namespace rpcrdma::protocol {

class LongReplies {
 public:
  /// No more than `most` is ever offered on a guess.
  explicit LongReplies(std::size_t most) : most_(most) {}

  [[nodiscard]] bool empty() const { return entries_.empty(); }
  /// 0 if its replies have been short.
  [[nodiscard]] std::size_t room_for(const wire::RpcCall& call) const {
    const auto entry = std::ranges::find(entries_, key_of(call), &Entry::key);
    return entry != entries_.end() ? entry->room : 0;
  }

  void forget(const wire::RpcCall& call) {
    entries_.erase(std::ranges::remove(entries_, key_of(call), &Entry::key).begin(),
                   entries_.end());
  }

  /// A reply has come, with `size` bytes in its Reply chunk.
  void note(const wire::RpcCall& call, std::size_t size) {
    auto entry = std::ranges::find(entries_, key_of(call), &Entry::key);
    const bool is_known = entry != entries_.end();
    if (size == 0 || (is_known && size < entry->room / 8)) {
      if (is_known && ++entry->misses == max_misses) {
        entries_.erase(entry);
      }
      return;
    }
    if (!is_known) {
      if (entries_.size() == max_entries) {
        entries_.erase(entries_.begin());
      }
      entry = entries_.insert(entries_.end(), Entry{key_of(call)});
    }
    entry->misses = 0;
    if (size > entry->room) {
      entry->room = std::min(round_up(size + size / 4, 4 * kib), most_);
    }
  }

 private:
  static constexpr std::size_t max_entries = 16;
  /// Room that was of little use this often in a row is no longer offered.
  static constexpr unsigned max_misses = 32;

  using Key = std::array<std::uint32_t, 3>;
  struct Entry {
    Key key{};
    std::size_t room = 0;
    unsigned misses = 0;
  };

  static Key key_of(const wire::RpcCall& call) {
    return {call.program, call.version, call.procedure};
  }

  std::size_t most_;
  boost::container::static_vector<Entry, max_entries> entries_;
};

}  // namespace rpcrdma::protocol
