// clnt_call(), with the habits that programs know from TCP.
#include <fmt/format.h>

#include "tirpc/bounded_results.hpp"
#include "tirpc/client.hpp"
#include "tirpc/encoder.hpp"
#include "tirpc/scalar_results.hpp"
#include "tirpc/signals.hpp"

namespace rpcrdma::tirpc {
namespace {

/// What a thread has to remember between two calls into the library.
struct ThreadState {
  const Client* last_called = nullptr;
  rpc_err error{};
};

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

/// These flavours keep nothing from a call for its reply, and leave the body as it is.
bool is_stateless(const AUTH* auth) {
  return auth->ah_cred.oa_flavor <= AUTH_SHORT;
}

bool is_gss(const AUTH* auth) {
  return auth->ah_cred.oa_flavor == RPCSEC_GSS;
}

/// The lock that `auth` needs. AUTH_NONE has no state.
std::unique_lock<std::recursive_mutex> lock_for(const AUTH* auth, std::recursive_mutex& mutex) {
  return auth != auth_none() ? std::unique_lock(mutex) : std::unique_lock<std::recursive_mutex>();
}

bool marshal(AUTH* auth, std::recursive_mutex& mutex, Encoder& encoder) {
  if (auth == auth_none()) {
    // libtirpc would take a lock for the whole process, which a forked child could find held.
    return encoder.put_words(AUTH_NONE, 0, AUTH_NONE, 0);
  }
  const std::scoped_lock lock(mutex);
  return AUTH_MARSHALL(auth, encoder.xdr()) != FALSE;
}

/// Reads a reply up to its results. `header` has room for the verifier.
bool read_header(const rpcrdma_reply& reply, XDR* xdr, rpc_msg& header, rpc_err& error) {
  if (reply.results != 0) {
    // The transport has found that the call succeeded, so only the verifier is news.
    constexpr u_int verifier_at = 3 * word_size;
    opaque_auth& verifier = header.acpted_rply.ar_verf;
    if (XDR_SETPOS(xdr, verifier_at) == FALSE || ::xdr_enum(xdr, &verifier.oa_flavor) == FALSE) {
      return false;
    }
    return (reply.results == verifier_at + 3 * word_size ||
            ::xdr_bytes(xdr, &verifier.oa_base, &verifier.oa_length, MAX_AUTH_BYTES) != FALSE) &&
           XDR_SETPOS(xdr, static_cast<u_int>(reply.results)) != FALSE;
  }
  header.acpted_rply.ar_results.proc = nothing;
  if (::xdr_replymsg(xdr, &header) == FALSE) {
    return false;
  }
  ::_seterr_reply(&header, &error);
  return true;
}

/// A call that its thread waits for. It is released, and given up first if the thread is cancelled.
class Awaited : Immovable {
 public:
  explicit Awaited(SharedLoop::Lock& lock) : lock_(lock), loop_(*lock.mutex()) {}

  ~Awaited() {  // NOLINT(*-exception-escape): relocking the lock does not throw
    if (reply_ == nullptr) {
      return;
    }
    if (!lock_) {
      lock_.lock();
    }
    if (!waiter_.is_done()) {
      transport().cancel(reply_);
      loop_.wait(lock_, waiter_);
    }
    transport().release(reply_);
  }

  /// As call() of the C table.
  int send(rpcrdma_connection* connection, rpcrdma_call call, rpcrdma_error& error) {
    call.context = this;
    call.done = [](void* context, rpcrdma_reply*) {
      auto& awaited = *static_cast<Awaited*>(context);
      awaited.loop_.finish(awaited.waiter_);
    };
    return transport().call(connection, &call, &reply_, &error);
  }

  const rpcrdma_reply& wait() {
    loop_.wait(lock_, waiter_);
    return *reply_;
  }

 private:
  SharedLoop::Lock& lock_;
  SharedLoop& loop_;
  Waiter waiter_;
  rpcrdma_reply* reply_ = nullptr;
};

}  // namespace

std::optional<Duration> to_duration(timeval time) {
  if (time.tv_sec < 0 || time.tv_sec > 100'000'000 || time.tv_usec < 0 ||
      time.tv_usec > 1'000'000) {
    return std::nullopt;
  }
  return std::chrono::seconds(time.tv_sec) + std::chrono::microseconds(time.tv_usec);
}

const CLIENT::clnt_ops Client::operations{
    .cl_call =
        [](CLIENT* handle, rpcproc_t procedure, xdrproc_t encode, void* arguments, xdrproc_t decode,
           void* results, timeval timeout) {
          Client* client = from(handle);
          const MutableBytes announced = client->announcement_.take();
          // A call that gets its reply while it spins passes no other cancellation point.
          ::pthread_testcancel();
          if (const int result = shielded([&] { return client = &client->in_this_process(), 0; });
              result != 0) {
            this_thread().last_called = client;
            client->fail(this_thread().error, RPC_CANTSEND, result,
                         std::string(rpcrdma_last_error()));
            return this_thread().error.re_status;
          }
          return client->call({procedure, encode, arguments, decode, results, {}, announced},
                              timeout);
        },
    .cl_abort = [](CLIENT*) {},
    .cl_geterr =
        [](CLIENT* handle, rpc_err* error) {
          const Client* client = from(handle);
          if (this_thread().last_called == client) {
            *error = this_thread().error;
          } else if (client->shared_->loop->is_inherited()) {
            *error = {};
          } else {
            const SharedLoop::Lock lock(*client->shared_->loop);
            *error = client->last_error_;
          }
        },
    .cl_freeres = [](CLIENT*, xdrproc_t routine,
                     void* value) { return free_decoded(routine, value); },
    .cl_destroy =
        [](CLIENT* handle) {
          if (ThreadState& state = this_thread(); state.last_called == from(handle)) {
            state = {};
          }
          from(handle)->destroy();
        },
    .cl_control = [](CLIENT* handle, u_int request, void* value) -> bool_t {
      return from(handle)->control(request, value) ? TRUE : FALSE;
    },
};

void Client::forget_error() {
  this_thread() = {};
  const SharedLoop::Lock lock(*shared_->loop);
  last_error_ = {};
}

std::string Client::name() const {
  return fmt::format("a call of program {} at {}", program_.load(), Address(server_).to_string());
}

/// A `code` says that the transport is at fault, which an unmodified program has only the log for.
void Client::fail(rpc_err& error, clnt_stat status, int code, std::string_view text) const {
  error = {};
  set_last_error(text);
  if (code == -ETIMEDOUT && status == RPC_CANTRECV) {
    error.re_status = RPC_TIMEDOUT;
    return;
  }
  error.re_status = status;
  error.re_errno = -code;
  if (code != 0) {
    shielded([&] { return log_error(shared_->loop->options(), name(), text), 0; });
  }
}

clnt_stat Client::call(Invocation invocation, timeval timeout) {
  ++callers_;
  const ScopeExit leave([this] { --callers_; });
  const auto given = to_duration(timeout);
  if (given && !timeout_is_set_) {
    timeout_.store(*given, std::memory_order_relaxed);
  }
  invocation.timeout =
      given && (!timeout_is_set_ || *given == Duration{}) ? *given : timeout_.load();
  // Batching is asked for with a zero in the call itself.
  const bool batched = given == Duration{} && invocation.decode == nullptr;

  // A signal handler may call exit(), which needs the loop's lock to finish one-way calls.
  std::optional<SignalsBlocked> signals_blocked;
  if (invocation.timeout == Duration{} || shared_->one_way.any()) {
    signals_blocked.emplace();
  }
  rpc_err error{};
  if (const int result = shielded([&] {
        for (int refreshes = 2; attempt(invocation, error) && refreshes != 0; --refreshes) {
        }
        return 0;
      });
      result != 0) {
    error.re_status = RPC_SYSTEMERROR;
    error.re_errno = -result;
  }
  if (batched && error.re_status == RPC_TIMEDOUT) {
    error = {};
  }
  this_thread() = {this, error};
  if (error.re_status != RPC_SUCCESS || has_failed_) {
    const SharedLoop::Lock lock(*shared_->loop);
    last_error_ = error;
    has_failed_ = error.re_status != RPC_SUCCESS;
  }
  return error.re_status;
}

bool Client::encode(const Invocation& invocation, AUTH* auth, Encoder& encoder) {
  return encoder.put_words(++last_xid_, CALL, RPC_MSG_VERSION, program_.load(), version_.load(),
                           invocation.procedure) &&
         marshal(auth, auth_mutex_, encoder) &&
         AUTH_WRAP(auth, encoder.xdr(), invocation.encode != nullptr ? invocation.encode : nothing,
                   static_cast<caddr_t>(invocation.arguments)) != FALSE;
}

std::uint32_t Client::generation() const {
  const SharedLoop::Lock lock(*shared_->loop);
  return shared_->connection != nullptr ? transport().info(shared_->connection)->generation : 0;
}

void Client::explain_refusal(const AUTH* auth, const rpc_err& error) {
  set_last_error(::clnt_sperrno(error.re_status));
  // Some servers keep a context across connections, so it is for the server to say.
  if (error.re_status == RPC_AUTHERROR && is_gss(auth) && secured_generation_ &&
      secured_generation_ != generation() &&
      (error.re_why == RPCSEC_GSS_CREDPROBLEM || error.re_why == RPCSEC_GSS_CTXPROBLEM)) {
    set_last_error(
        "the server refuses the RPCSEC_GSS context, which was made on an earlier connection; "
        "destroy the AUTH, and create another");
    log_error(shared_->loop->options(), name(), rpcrdma_last_error());
  }
}

bool Client::decode(const Invocation& invocation, AUTH* auth, const rpcrdma_reply& reply,
                    rpc_err& error) {
  Decoder decoder({reply.pieces, reply.count});
  std::array<char, MAX_AUTH_BYTES> verifier;  // NOLINT(*-member-init)
  rpc_msg header{};
  header.acpted_rply.ar_verf.oa_base = verifier.data();
  if (!read_header(reply, decoder.xdr(), header, error)) {
    fail(error, RPC_CANTDECODERES, 0, "the reply's RPC header is malformed");
    return false;
  }
  std::unique_lock auth_lock = lock_for(auth, auth_mutex_);
  if (error.re_status != RPC_SUCCESS) {
    explain_refusal(auth, error);
    // Only a call that was refused for its credentials is sure not to have run. RPCSEC_GSS would
    // say that it has refreshed them, and do nothing.
    return error.re_status == RPC_AUTHERROR && !is_gss(auth) &&
           AUTH_REFRESH(auth, &header) != FALSE;
  }
  if (AUTH_VALIDATE(auth, &header.acpted_rply.ar_verf) == FALSE) {
    error.re_status = RPC_AUTHERROR;
    error.re_why = AUTH_INVALIDRESP;
    set_last_error("the reply's verifier is not valid");
    return false;
  }
  if (is_gss(auth)) {
    secured_generation_ = generation();
  }
  auth_lock = {};
  const xdrproc_t routine = invocation.decode != nullptr ? invocation.decode : nothing;
  const auto bulk_size = reply.bulk.iov_len != 0 ? std::optional(reply.bulk.iov_len) : std::nullopt;
  const bool decoded =
      invocation.announced.data() != nullptr
          ? BoundedResults(routine, invocation.results, invocation.announced, bulk_size)
                .unwrap(auth, decoder.xdr())
          : AUTH_UNWRAP(auth, decoder.xdr(), routine, static_cast<caddr_t>(invocation.results)) !=
                FALSE;
  if (!decoded) {
    fail(error, RPC_CANTDECODERES, 0, "the results cannot be decoded, or outgrow their buffer");
  }
  return false;
}

/// With the lock held. Nobody else polls an idle client, so the pool's timer would never run.
void Client::watch_pool(std::size_t message_size) {
  if (message_size > max_small_message && owns_connection_) {
    try {
      poller().watch_pool();
    } catch (const std::exception&) {  // NOLINT(*-empty-catch): the next large call tries again
    }
  }
  if (poller_) {
    poller_->on_call();
  }
}

void Client::fail_to_encode(const Encoder& encoder, rpc_err& error) const {
  if (const Error shortage = encoder.shortage()) {
    fail(error, RPC_CANTSEND, -raw(shortage.code), shortage.text);
  } else {
    fail(error, RPC_CANTENCODEARGS, 0, "the arguments cannot be encoded");
  }
}

/// With the lock held.
bool Client::may_send(rpc_err& error) {
  if (shared_->connection == nullptr) {
    fail(error, RPC_CANTSEND, -ENOTCONN, explain(Errc::not_connected));
    return false;
  }
  return !report_one_way_failure(error);
}

bool Client::attempt(const Invocation& invocation, rpc_err& error) {
  error = {};
  // RPCSEC_GSS checks a reply against its newest call, so it can have only one in flight.
  AUTH* auth = handle_->cl_auth;
  std::unique_lock auth_lock = lock_for(auth, auth_mutex_);
  if (auth_lock) {
    auth = handle_->cl_auth;
    if (is_stateless(auth)) {
      auth_lock.unlock();
    }
  }
  const bool waits = invocation.timeout != Duration{};
  Encoder encoder(*shared_, waits && !auth_lock ? Borrow::registered : Borrow::never);
  const bool encoded = encode(invocation, auth, encoder) && (waits || encoder.move_to_pool());
  SharedLoop::Lock lock(*shared_->loop);
  watch_pool(encoder.size());
  if (!encoded) {
    fail_to_encode(encoder, error);
    return false;
  }
  if (!waits) {
    send_one_way(lock, encoder, invocation, error);
    return false;
  }
  if (!may_send(error)) {
    return false;
  }

  // Runs after ~Awaited(), which leaves the lock held.
  const ScopeExit stop_polling([this] { watch_handshakes(); });
  Awaited awaited(lock);
  rpcrdma_error refusal;  // NOLINT(*-member-init): filled in if it is needed
  rpcrdma_call call{};
  call.message = encoder.take();
  call.result = to_iovec(invocation.announced);
  call.timeout_ns = static_cast<std::uint64_t>(invocation.timeout.count());
  // A batch runs before the call that ends it.
  call.flags = shared_->one_way.any() ? RPCRDMA_IN_ORDER : 0;
  // The least threshold leaves 500 bytes beside the longest verifier, for RPCSEC_GSS's wrapping.
  const bool is_short = trusts_scalars_ && decodes_scalar(invocation.decode);
  call.flags |= is_short ? RPCRDMA_SHORT_REPLY : 0;
  if (awaited.send(shared_->connection, call, refusal) != 0) {
    fail(error, RPC_CANTSEND, refusal.code, std::data(refusal.text));
    return false;
  }
  const rpcrdma_reply& reply = awaited.wait();
  // A reply that was too big to take has been received all the same.
  watch_pool(reply.error == -EMSGSIZE ? SIZE_MAX : reply.size);
  if (report_one_way_failure(error)) {
    return false;
  }
  if (reply.error != 0) {
    shared_->one_way.expire();  // they may hold the credits that this call has waited for
    std::string text = reply.error_text;
    if (is_short && reply.error == -raw(Errc::err_chunk)) {
      trusts_scalars_ = false;
      text += ". If the reply is longer than its result routine reads, set `reply_size`";
    }
    fail(error, RPC_CANTRECV, reply.error, text);
    return false;
  }
  lock.unlock();
  return decode(invocation, auth, reply, error);
}

}  // namespace rpcrdma::tirpc
