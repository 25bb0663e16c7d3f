#pragma once

#include "tirpc/awaited_at_exit.hpp"

namespace rpcrdma::tirpc {

/// One connection's replies that do not fit inline. Unlike the others, they may need further polls
/// to leave.
class LongReplies final : public AwaitedAtExit {
 public:
  explicit LongReplies(SharedLoop& loop) : AwaitedAtExit(loop) {}

  /// As reply() and flush() of the C table. `shared` owns this object. The message lies in its pool
  /// buffer.
  int send(SharedLoop::Lock& lock, const std::shared_ptr<SharedHandle>& shared,
           rpcrdma_request& request, const rpcrdma_message& message);

 private:
  void on_done();
  void wait_for_client(SharedLoop::Lock& lock);
  bool finish_at_exit(SharedLoop::Lock& lock, Time exit_began) override;
  [[nodiscard]] const char* what_is_left() const override;

  std::size_t outstanding_ = 0;
  /// The counter `kept_replies`, after the last reply.
  std::uint64_t kept_ = 0;
  Waiter* waiter_ = nullptr;
  bool client_is_slow_ = false;
};

}  // namespace rpcrdma::tirpc
