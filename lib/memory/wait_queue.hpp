// Connections that wait for memory which other connections hold, perhaps on other threads.
//
// They sleep. One of them is next: it alone is woken when memory comes back, and when it leaves
// the queue, another becomes next.
#pragma once

#include <atomic>
#include <mutex>

#include "base/list.hpp"
#include "base/types.hpp"

namespace rpcrdma::memory {

/// Has a connection flushed soon, on its own thread. Any thread may call it.
class Waker {
 public:
  virtual void wake() noexcept = 0;

 protected:
  ~Waker() = default;
};

class WaitQueue : Immovable {
 public:
  /// One connection's place. Only that connection's thread uses it.
  class Waiter : Immovable {
   public:
    explicit Waiter(WaitQueue& queue) : queue_(queue) {}
    ~Waiter() { leave(); }

    /// An attempt to get `size` bytes has failed.
    void note_shortage(std::size_t size) { wanted_ = size; }
    [[nodiscard]] bool has_shortage() const { return wanted_ != 0; }
    /// After a round of attempts: is in the queue if one of them has failed, and `may_join`.
    void update(bool may_join, Waker* waker);
    void leave() {
      wanted_ = 0;
      if (is_queued_) {
        queue_.remove(*this);
      }
    }

    [[nodiscard]] bool is_queued() const { return is_queued_; }
    /// What the next one waits for; 0 if that is this one, or if nobody waits.
    [[nodiscard]] std::size_t earmarked() const {
      return queue_.next_ == this ? 0 : queue_.earmarked_.load();
    }

   private:
    friend class WaitQueue;

    WaitQueue& queue_;
    std::size_t wanted_ = 0;
    bool is_queued_ = false;
    // The queue's mutex guards these.
    std::size_t size_ = 0;
    Waker* waker_ = nullptr;
    ListHook hook_;
  };

  [[nodiscard]] bool empty() const { return next_ == nullptr; }
  /// Memory has come back.
  void wake_next() {
    if (!empty()) {
      wake_under_lock();
    }
  }

 private:
  void add(Waiter& waiter, std::size_t size, Waker* waker);
  void remove(Waiter& waiter);
  void choose_next();
  void wake_under_lock();

  std::mutex mutex_;
  /// The oldest first, without `next_`.
  List<Waiter, &Waiter::hook_> waiters_;
  std::atomic<Waiter*> next_{nullptr};
  std::atomic<std::size_t> earmarked_{0};
  bool newest_is_next_ = false;
};

}  // namespace rpcrdma::memory
