#include "tirpc/long_replies.hpp"

#include "tirpc/shared_handle.hpp"

namespace rpcrdma::tirpc {

int LongReplies::send(SharedLoop::Lock& lock, const std::shared_ptr<SharedHandle>& shared,
                      rpcrdma_request& request, const rpcrdma_message& message) {
  const int result = transport().reply(
      &request, &message, [](void* self, int) { static_cast<LongReplies*>(self)->on_done(); },
      this);
  transport().flush(loop_.get());
  if (result == 0) {
    ++outstanding_;
    keep_until_done(shared);
    if (const std::uint64_t kept = shared->counter("kept_replies");
        std::exchange(kept_, kept) < kept && !client_is_slow_) {
      wait_for_client(lock);
    }
  }
  return result;
}

/// Only the reply's size has left, and nobody may poll for the client's offer of room until the
/// routine has returned. A client that has taken too long is not waited for again.
void LongReplies::wait_for_client(SharedLoop::Lock& lock) {
  Waiter waiter;
  waiter_ = &waiter;
  const ScopeExit leave([this] { waiter_ = nullptr; });
  client_is_slow_ = loop_.wait_briefly(lock, waiter) && !waiter.is_done();
}

void LongReplies::on_done() {
  if (--outstanding_ == 0) {
    if (waiter_ != nullptr) {
      loop_.finish(*waiter_);
    }
    on_all_done();
  }
}

bool LongReplies::finish_at_exit(SharedLoop::Lock& lock, Time exit_began) {
  return poll_at_exit(
      lock, [this] { return outstanding_ == 0; },
      [&] { return exit_began + loop_.options().drain_timeout; });
}

const char* LongReplies::what_is_left() const {
  return "a client has not taken its reply within `drain_timeout`";
}

}  // namespace rpcrdma::tirpc
