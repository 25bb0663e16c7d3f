// Calls with a zero timeout, batched or not, which go on after clnt_call() has returned.
#include "tirpc/client.hpp"

namespace rpcrdma::tirpc {
namespace {

/// A call that nobody waits for still has to end some time.
constexpr std::chrono::seconds unattended_timeout(25);
constexpr std::chrono::seconds patience_at_exit(5);

/// Calls that nobody waits for, on all handles. TCP's would be in the kernel's hands by now, so
/// exit() gives them time for as long as they make progress.
std::atomic<std::size_t>& left_behind() {
  static std::atomic<std::size_t> count;
  [[maybe_unused]] static const int in_child =
      ::pthread_atfork(nullptr, nullptr, [] { count = 0; });
  [[maybe_unused]] static const int at_exit = std::atexit([] {
    // It takes no lock, since exit() may come from a signal handler.
    std::size_t fewest = SIZE_MAX;
    for (Time end = never; count != 0 && std::chrono::steady_clock::now() < end;) {
      if (count < fewest) {
        fewest = count;
        end = std::chrono::steady_clock::now() + patience_at_exit;
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  });
  return count;
}

}  // namespace

int Client::send_unattended(rpcrdma_call call, rpcrdma_error& error) {
  call.result = {};
  // Nobody reads the reply, so no chunk is offered for it. At a client that is what fits inline.
  const rpcrdma_info& info = *transport().info(peer_->connection);
  call.max_reply = owns_connection_ ? info.callback_request_size : 0;
  // Each of those before it may take as long.
  call.timeout_ns = (unattended_ + 1) * Duration(unattended_timeout).count();
  call.context = this;
  call.done = [](void* client, rpcrdma_reply* reply) {
    static_cast<Client*>(client)->on_unattended(reply->error);
    transport().release(reply);
  };
  if (!owns_connection_) {
    // A server must not have to wait for a client when it destroys this handle.
    call.done = [](void*, rpcrdma_reply* reply) { transport().release(reply); };
  }
  const int result = transport().call(peer_->connection, &call, nullptr, &error);
  if (!owns_connection_) {
    transport().wake(peer_->loop->get());
  } else if (result == 0) {
    ++unattended_;
    ++left_behind();
    attendant().set_calls_outstanding(true);
  }
  return result;
}

void Client::on_unattended(int result) {
  // ERR_CHUNK is how our server ends a call whose procedure sends no reply.
  if (unattended_error_ == 0 && result != -raw(Errc::err_chunk)) {
    unattended_error_ = result;
  }
  --left_behind();
  if (--unattended_ == 0 && attendant_) {
    attendant_->set_calls_outstanding(false);
  }
  for (; !awaiting_unattended_.empty(); awaiting_unattended_.pop_back()) {
    peer_->loop->finish(*awaiting_unattended_.back());
  }
}

void Client::forget_unattended() const {
  if (unattended_ != 0) {
    left_behind() -= unattended_;
  }
}

bool Client::report_unattended(rpc_err& error) {
  if (unattended_error_ == 0) {
    return false;
  }
  const int code = std::exchange(unattended_error_, 0);
  fail(error, RPC_CANTSEND, code,
       "an earlier call with a zero timeout failed: " + explain(static_cast<Errc>(-code)));
  return true;
}

void Client::wait_for_unattended(SharedLoop::Lock& lock, std::size_t at_most) {
  while (unattended_ > at_most && unattended_error_ == 0) {
    Waiter waiter;
    awaiting_unattended_.push_back(&waiter);
    peer_->loop->wait(lock, waiter);
  }
}

}  // namespace rpcrdma::tirpc
