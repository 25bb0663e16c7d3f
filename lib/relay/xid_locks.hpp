// Lets the server have only one call at a time with a given origin and XID.
//
// A resend therefore waits until its original is over, so the original cannot land after a newer
// write, and its reply is in the ReplyCache by then.
#pragma once

#include <atomic>
#include <mutex>

#include "relay/call_key.hpp"
#include "relay/sorted_set.hpp"
#include "relay/waker.hpp"

namespace rpcrdma::relay {

/// Shared by all threads.
class XidLocks : Immovable {
  using Key = std::pair<Xid, Origin>;

 public:
  /// One call's place in the queue for its XID. Only that call's thread uses it.
  class Lock : Immovable {
   public:
    ~Lock() { release(); }

    /// Calls get the lock in the order in which they ask. `waker` is woken unless it is free now.
    void request(XidLocks& locks, const Origin& origin, Xid xid, Waker waker);
    [[nodiscard]] bool is_requested() const { return locks_ != nullptr; }
    [[nodiscard]] bool is_held() const { return is_held_; }
    /// Also withdraws a request.
    void release();

   private:
    friend class XidLocks;

    XidLocks* locks_ = nullptr;
    Key key_;
    Waker waker_;
    std::atomic<bool> is_held_ = false;
    SetHook hook_;
  };

 private:
  std::mutex mutex_;
  /// The first with each key is held.
  SortedSet<Lock, &Lock::hook_, &Lock::key_> queue_;
};

}  // namespace rpcrdma::relay
