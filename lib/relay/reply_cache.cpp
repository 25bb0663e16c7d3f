#include "relay/reply_cache.hpp"

#include <algorithm>
#include <utility>

namespace rpcrdma::relay {
namespace {

/// What an entry takes besides its reply, with the heap's overhead and room for a History.
constexpr std::size_t entry_overhead = 384;
/// Half of the cache is reserved for replies up to this size, as those of NFS's REMOVE are.
constexpr std::size_t max_short_reply = 2 * kib;
/// Each earlier run of a program may have left an entry with the same key.
constexpr int max_entries_compared = 64;
constexpr std::size_t max_beginnings = 4096;

}  // namespace

void ReplyCache::Client::note_call(const Origin& origin, Xid xid) {
  if (made_second_call_) {
    return;
  }
  const std::lock_guard lock(cache_.mutex_);
  if (!first_xid_) {
    serial_ = ++cache_.last_serial_;
    run_ = cache_.begin(origin, xid, serial_);
    first_xid_ = xid;
    return;
  }
  made_second_call_ = true;
  if (history_) {
    (*history_)->made_second_call = true;
  }
  auto& beginnings = cache_.beginnings_by_key_;
  if (const auto own = beginnings.find({origin, *first_xid_}); own != beginnings.end()) {
    own->made_second_call = true;
  }
}

/// A connection has one credit until its first reply (RFC 8166, section 3.3.3). After a second
/// call the first is never resent, so whoever begins with that XID is a new run of the program.
ReplyCache::Serial ReplyCache::begin(const Origin& origin, Xid xid, Serial serial) {
  const auto earlier = beginnings_by_key_.find({origin, xid});
  if (earlier == beginnings_by_key_.end()) {
    beginnings_.push_back({{origin, xid}, serial, 0, false, {}});
    beginnings_by_key_.insert(beginnings_.back());
    if (beginnings_.size() > max_beginnings) {
      beginnings_.pop_front();
    }
    return 0;
  }
  if (std::exchange(earlier->made_second_call, false)) {
    // The new run may have begun on another connection, whose calls this one may resend.
    const Serial latest = latest_run(origin);
    earlier->run = latest > earlier->serial ? latest : serial;
  }
  earlier->serial = serial;
  return earlier->run;
}

ReplyCache::Serial ReplyCache::latest_run(const Origin& origin) const {
  Serial latest = 0;
  for (auto each = beginnings_by_key_.lower_bound({origin, Xid{}});
       each != beginnings_by_key_.end() && each->key.first == origin; ++each) {
    latest = std::max(latest, each->run);
  }
  return latest;
}

std::optional<ReplyCache::Original> ReplyCache::Client::find(const CallKey& key, Time now) {
  const std::lock_guard lock(cache_.mutex_);
  cache_.expire(now);
  auto [first, entry] = cache_.entries_.equal_range(key);
  for (int count = 0; entry != first && count < max_entries_compared; ++count) {
    const History& other = *(--entry)->history;
    // A history can outlast its Beginning.
    const bool is_earlier_run =
        other.serial < run_ || (other.made_second_call && other.first_xid == first_xid_);
    const bool is_own = history_ && &other == &**history_;
    if (!is_earlier_run && !is_own) {
      return entry->original;
    }
  }
  return std::nullopt;
}

bool ReplyCache::Client::takes(std::size_t size) const {
  return entry_overhead + size <= cache_.limit_per_connection();
}

bool ReplyCache::Client::keep(const CallKey& key, Original original, Time now) {
  const auto* reply = std::get_if<std::shared_ptr<const Reply>>(&original);
  const std::size_t size = reply != nullptr ? (*reply)->size() : 0;
  const std::size_t cost = entry_overhead + size;
  const std::size_t limit = size <= max_short_reply ? cache_.limit_ : cache_.limit_ / 2;
  std::list<Entry> added;
  added.push_back({key, std::move(original), cost, nullptr, {}});

  const std::lock_guard lock(cache_.mutex_);
  cache_.expire(now);
  if (!history_) {
    history_ = cache_.active_.insert(
        cache_.active_.end(), {serial_, first_xid_.value_or(key.xid), made_second_call_, {}});
  }
  History& history = **history_;
  if (cache_.cost_ - history.cost + cost > limit) {
    return false;
  }
  while (!history.entries.empty() &&
         (history.entries.size() >= cache_.replies_per_connection_ ||
          history.cost + cost > cache_.limit_per_connection() || cache_.cost_ + cost > limit)) {
    cache_.drop_oldest(history);
  }
  added.front().history = &history;
  cache_.entries_.insert(added.front());
  history.entries.splice(history.entries.end(), added);
  history.cost += cost;
  cache_.cost_ += cost;
  return true;
}

void ReplyCache::Client::end(Time now) noexcept {
  const auto history = std::exchange(history_, std::nullopt);
  if (!history) {
    return;
  }
  const std::lock_guard lock(cache_.mutex_);
  if ((*history)->entries.empty()) {
    cache_.active_.erase(*history);
  } else {
    (*history)->ended_at = now;
    cache_.ended_.splice(cache_.ended_.end(), cache_.active_, *history);
  }
}

void ReplyCache::drop_oldest(History& history) {
  history.cost -= history.entries.front().cost;
  cost_ -= history.entries.front().cost;
  history.entries.pop_front();
}

void ReplyCache::expire(Time now) {
  while (!ended_.empty() && ended_.front().ended_at + lifetime <= now) {
    cost_ -= ended_.front().cost;
    ended_.pop_front();
  }
}

}  // namespace rpcrdma::relay
