#pragma once

#include <functional>

#include "tirpc/shared_loop.hpp"

namespace rpcrdma::tirpc {

struct SharedHandle;

/// A base for a connection's messages that go on after the program has handed them over. On TCP the
/// kernel would have them by then, so exit() waits for them. It is used with the loop's lock held.
class AwaitedAtExit : Immovable {
 protected:
  explicit AwaitedAtExit(SharedLoop& loop) : loop_(loop) {}
  virtual ~AwaitedAtExit() = default;

  /// `shared` owns this object, and stays until on_all_done(), which may free both.
  void keep_until_done(const std::shared_ptr<SharedHandle>& shared);
  void on_all_done();
  [[nodiscard]] const SharedHandle& owner() const { return *owner_; }

  /// It does not wait for a leader, which may be the very thread that a signal has made exit.
  bool poll_at_exit(SharedLoop::Lock& lock, const std::function<bool()>& is_done,
                    const std::function<Time()>& limit);

  SharedLoop& loop_;

 private:
  struct Unfinished;

  /// Calls poll_at_exit(). False if messages are left.
  virtual bool finish_at_exit(SharedLoop::Lock& lock, Time exit_began) = 0;
  /// For the log, if some are.
  [[nodiscard]] virtual const char* what_is_left() const = 0;

  static void finish_all();

  // Changed with both the loop's lock and the mutex of Unfinished held.
  std::shared_ptr<SharedHandle> owner_;
  ListHook hook_;
};

}  // namespace rpcrdma::tirpc
