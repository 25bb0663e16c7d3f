// clnt_call() with a zero timeout, batched or not, at a client and for a server's callbacks.
#include <fmt/format.h>

#include "tirpc/client.hpp"
#include "tirpc/encoder.hpp"

namespace rpcrdma::tirpc {

void Client::send_one_way(SharedLoop::Lock& lock, Encoder& encoder, const Invocation& invocation,
                          rpc_err& error) {
  const SharedLoop& loop = *shared_->loop;
  OneWayCalls& calls = shared_->one_way;
  if (!calls.wait_for_room(lock)) {
    calls.expire();
    fail(error, RPC_CANTSEND, -ETIMEDOUT,
         "the peer has stopped ending calls with a zero timeout, and no more can wait");
    return;
  }
  if (!may_send(error)) {
    return;
  }
  if (owns_connection_) {
    poller().keep_polling();
  } else if (const std::size_t limit = transport().info(shared_->connection)->callback_request_size;
             encoder.size() > limit) {
    // The transport would find that out only after clnt_call() has returned.
    fail(error, RPC_CANTSEND, -EMSGSIZE,
         fmt::format("a callback of {} bytes does not fit the {} that can go inline; raise "
                     "`inline` at both ends",
                     encoder.size(), limit));
    return;
  }
  rpcrdma_error refusal;  // NOLINT(*-member-init): filled in if it is needed
  rpcrdma_call call{};
  call.message = encoder.take();
  if (calls.send(shared_, call, refusal) != 0) {
    fail(error, RPC_CANTSEND, refusal.code, std::data(refusal.text));
    return;
  }
  if (invocation.decode != nullptr) {
    transport().flush(loop.get());  // only batched calls may be held back
  }
  if (!owns_connection_) {
    transport().wake(loop.get());
  }
  error.re_status = RPC_TIMEDOUT;
}

/// With the lock held.
bool Client::report_one_way_failure(rpc_err& error) {
  const Error* why = shared_->one_way.take_failure(one_way_failures_seen_);
  if (why != nullptr) {
    fail(error, RPC_CANTSEND, -raw(why->code),
         "an earlier call with a zero timeout failed: " + why->text);
  }
  return why != nullptr;
}

/// For clnt_destroy(). On a server's thread, callbacks go on without their handle instead: the
/// client's routine may be waiting for this very server.
void Client::wait_for_one_way_calls(SharedLoop::Lock& lock) {
  if (!shared_->loop->is_server_thread()) {
    shared_->one_way.wait_for_all(lock);
    shared_->one_way.expire();
  }
}

}  // namespace rpcrdma::tirpc
