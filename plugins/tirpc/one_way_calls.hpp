#pragma once

#include <list>

#include "tirpc/awaited_at_exit.hpp"

namespace rpcrdma::tirpc {

/// One connection's calls with a zero timeout, which go on after clnt_call() has returned.
///
/// All functions are used with the loop's lock held. A wait gives up once no call has ended for
/// patience().
class OneWayCalls final : public AwaitedAtExit {
 public:
  OneWayCalls(SharedLoop& loop, Role role) : AwaitedAtExit(loop), role_(role) {}

  /// This one needs no lock.
  [[nodiscard]] bool any() const { return any_.load(std::memory_order_relaxed); }

  /// Waits as a caller on TCP does for a full socket. False if there is still no room.
  bool wait_for_room(SharedLoop::Lock& lock);
  /// As call() of the C table. `shared` owns this object. The call's message lies in its pool
  /// buffer.
  int send(const std::shared_ptr<SharedHandle>& shared, rpcrdma_call call, rpcrdma_error& error);
  /// Waits until the calls that have been made so far are over.
  void wait_for_all(SharedLoop::Lock& lock);
  /// Gives up the calls if none has ended for all of lifetime().
  void expire();

  /// Counts the calls that have failed. Each handle keeps the number that it has reported.
  using FailureCount = std::uint64_t;
  /// Where a new handle starts, so that it reports what no other handle has.
  [[nodiscard]] FailureCount reported() const { return reported_; }
  /// Why the last call failed, or null if none has since `seen`. Advances `seen`.
  const Error* take_failure(FailureCount& seen);

 private:
  struct Call {
    OneWayCalls* owner = nullptr;
    rpcrdma_reply* reply = nullptr;
    std::size_t size = 0;
    std::uint64_t number = 0;
    std::list<Call>::iterator place;
  };
  struct Waiting {
    Waiter waiter;
    ListHook hook;
  };

  [[nodiscard]] Duration lifetime() const;
  [[nodiscard]] Duration patience() const;
  template <typename Condition>
  bool wait_until(SharedLoop::Lock& lock, Condition condition);
  [[nodiscard]] bool are_over_before(std::uint64_t number) const;
  void on_done(Call& call);
  void on_failure(const rpcrdma_reply& reply);
  bool finish_at_exit(SharedLoop::Lock& lock, Time exit_began) override;
  [[nodiscard]] const char* what_is_left() const override;

  Role role_;
  /// The oldest first.
  std::list<Call> calls_;
  std::list<Call> spare_;
  std::atomic<bool> any_ = false;
  std::size_t bytes_ = 0;
  std::uint64_t next_number_ = 0;
  Time last_progress_;
  /// A wait has run out since then.
  bool stalled_ = false;
  List<Waiting, &Waiting::hook> waiting_;
  FailureCount failures_ = 0;
  FailureCount reported_ = 0;
  Error last_failure_;
};

}  // namespace rpcrdma::tirpc
