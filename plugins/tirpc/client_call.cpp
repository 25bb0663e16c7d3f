// clnt_call(), with the habits that programs know from TCP.
#include <fmt/core.h>

#include "base/log.hpp"
#include "tirpc/client.hpp"
#include "tirpc/encoder.hpp"

namespace rpcrdma::tirpc {
namespace {

/// Beyond this many, a batching caller waits, as it would for a full socket.
constexpr std::size_t max_unattended = 256;

/// What a thread has to remember between two calls into the library.
struct ThreadState {
  const Client* announced_for = nullptr;
  MutableBytes announced;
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

struct Awaited {
  static void on_done(void* context, rpcrdma_reply* /*reply*/) {
    auto& awaited = *static_cast<Awaited*>(context);
    awaited.loop.finish(awaited.waiter);
  }

  SharedLoop& loop;
  Waiter waiter{};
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
          if (const int result = shielded([&] { return client = &client->in_this_process(), 0; });
              result != 0) {
            this_thread().last_called = client;
            client->fail(this_thread().error, RPC_CANTSEND, result,
                         std::string(rpcrdma_last_error()));
            return this_thread().error.re_status;
          }
          return client->call({procedure, encode, arguments, decode, results, {}, {}}, timeout);
        },
    .cl_abort = [](CLIENT*) {},
    .cl_geterr =
        [](CLIENT* handle, rpc_err* error) {
          const Client* client = from(handle);
          if (this_thread().last_called == client) {
            *error = this_thread().error;
          } else if (client->peer_->loop->is_inherited()) {
            *error = {};
          } else {
            const SharedLoop::Lock lock(*client->peer_->loop);
            *error = client->last_error_;
          }
        },
    .cl_freeres = [](CLIENT*, xdrproc_t routine,
                     void* value) { return free_decoded(routine, value); },
    .cl_destroy =
        [](CLIENT* handle) {
          if (ThreadState& state = this_thread();
              state.announced_for == from(handle) || state.last_called == from(handle)) {
            state = {};
          }
          from(handle)->destroy();
        },
    .cl_control = [](CLIENT* handle, u_int request, void* value) -> bool_t {
      return from(handle)->control(request, value) ? TRUE : FALSE;
    },
};

void Client::announce(MutableBytes buffer) {
  this_thread().announced_for = this;
  this_thread().announced = buffer;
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
    shielded([&] { return log(peer_->loop->options(), LogLevel::error, name(), text), 0; });
  }
}

clnt_stat Client::call(Invocation invocation, timeval timeout) noexcept {
  const Uncancellable uncancellable;
  ++callers_;
  ThreadState& state = this_thread();
  if (state.announced_for == this) {
    state.announced_for = nullptr;
    invocation.announced = state.announced;
  }
  const auto given = to_duration(timeout);
  if (given && !timeout_is_set_) {
    timeout_.store(*given, std::memory_order_relaxed);
  }
  invocation.timeout =
      given && (!timeout_is_set_ || *given == Duration{}) ? *given : timeout_.load();
  // Batching is asked for with a zero in the call itself.
  const bool batched = given == Duration{} && invocation.decode == nullptr;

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
  state.last_called = this;
  state.error = error;
  if (error.re_status != RPC_SUCCESS || has_failed_.exchange(false)) {
    const SharedLoop::Lock lock(*peer_->loop);
    last_error_ = error;
    has_failed_ = error.re_status != RPC_SUCCESS;
  }
  --callers_;
  return error.re_status;
}

bool Client::encode(const Invocation& invocation, AUTH* auth, XDR* xdr) {
  rpc_msg header{};
  header.rm_xid = ++last_xid_;
  header.rm_call.cb_prog = program_;
  header.rm_call.cb_vers = version_;
  std::uint32_t procedure = invocation.procedure;
  std::unique_lock auth_lock(auth_mutex_);
  if (::xdr_callhdr(xdr, &header) == FALSE || ::xdr_u_int32_t(xdr, &procedure) == FALSE ||
      AUTH_MARSHALL(auth, xdr) == FALSE) {
    return false;
  }
  auth_lock.unlock();
  return AUTH_WRAP(auth, xdr, invocation.encode != nullptr ? invocation.encode : nothing,
                   static_cast<caddr_t>(invocation.arguments)) != FALSE;
}

std::uint32_t Client::generation() const {
  const SharedLoop::Lock lock(*peer_->loop);
  return peer_->connection != nullptr ? transport().info(peer_->connection)->generation : 0;
}

void Client::explain_refusal(const AUTH* auth, const rpc_err& error) {
  set_last_error(::clnt_sperrno(error.re_status));
  // Some servers keep a context across connections, so it is for the server to say.
  if (error.re_status == RPC_AUTHERROR && is_gss(auth) && secured_generation_ &&
      secured_generation_ != generation() &&
      (error.re_why == RPCSEC_GSS_CREDPROBLEM || error.re_why == RPCSEC_GSS_CTXPROBLEM)) {
    set_last_error(
        "the RPCSEC_GSS context ended with the connection that it was made on; destroy the AUTH, "
        "and create another");
    log(peer_->loop->options(), LogLevel::error, name(), rpcrdma_last_error());
  }
}

bool Client::decode(const Invocation& invocation, AUTH* auth, const rpcrdma_reply& reply,
                    rpc_err& error) {
  Decoder decoder({reply.pieces, reply.count}, invocation.announced);
  std::array<char, MAX_AUTH_BYTES> verifier;  // NOLINT(*-member-init)
  rpc_msg header{};
  header.acpted_rply.ar_verf.oa_base = verifier.data();
  header.acpted_rply.ar_results.proc = nothing;
  if (::xdr_replymsg(decoder.xdr(), &header) == FALSE) {
    fail(error, RPC_CANTDECODERES, 0, "the reply's RPC header is malformed");
    return false;
  }
  ::_seterr_reply(&header, &error);
  std::unique_lock auth_lock(auth_mutex_);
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
  auth_lock.unlock();
  if (AUTH_UNWRAP(auth, decoder.xdr(), invocation.decode != nullptr ? invocation.decode : nothing,
                  static_cast<caddr_t>(invocation.results)) == FALSE) {
    fail(error, RPC_CANTDECODERES, 0, "the results cannot be decoded, or outgrow their buffer");
  }
  return false;
}

bool Client::attempt(const Invocation& invocation, rpc_err& error) {
  error = {};
  // RPCSEC_GSS checks a reply against its newest call, so it can have only one in flight.
  std::unique_lock auth_lock(auth_mutex_);
  AUTH* auth = handle_->cl_auth;
  if (is_stateless(auth)) {
    auth_lock.unlock();
  }
  const bool waits = invocation.timeout != Duration{};
  Encoder encoder(*peer_, waits && !auth_lock ? Borrow::registered : Borrow::never);
  if (!encode(invocation, auth, encoder.xdr()) || (!waits && !encoder.move_to_pool())) {
    if (encoder.overflowed()) {
      fail(error, RPC_CANTSEND, -EMSGSIZE,
           "the call is over `max_message`, or its connection is gone");
    } else {
      fail(error, RPC_CANTENCODEARGS, 0, "the arguments cannot be encoded");
    }
    return false;
  }

  SharedLoop& loop = *peer_->loop;
  SharedLoop::Lock lock(loop);
  if (!waits) {
    wait_for_unattended(lock, max_unattended - 1);
  }
  if (peer_->connection == nullptr) {
    fail(error, RPC_CANTSEND, -ENOTCONN, explain(Errc::not_connected));
    return false;
  }
  if (report_unattended(error)) {
    return false;
  }
  Awaited awaited{loop};
  rpcrdma_error refusal;  // NOLINT(*-member-init): filled in if it is needed
  rpcrdma_reply* reply = nullptr;
  const rpcrdma_call call{.message = encoder.take(),
                          .result = to_iovec(invocation.announced),
                          .max_reply = 0,
                          .timeout_ns = static_cast<std::uint64_t>(invocation.timeout.count()),
                          .done = Awaited::on_done,
                          .context = &awaited,
                          // A batch runs in order, and before the call that ends it.
                          .flags = !waits || unattended_ != 0 ? RPCRDMA_IN_ORDER : 0};
  if ((waits ? transport().call(peer_->connection, &call, &reply, &refusal)
             : send_unattended(call, refusal)) != 0) {
    fail(error, RPC_CANTSEND, refusal.code, std::data(refusal.text));
    return false;
  }
  if (!waits) {
    if (invocation.decode != nullptr) {
      transport().flush(loop.get());  // only batched calls may be held back
    }
    error.re_status = RPC_TIMEDOUT;
    return false;
  }

  loop.wait(lock, awaited.waiter);
  bool again = false;
  const bool batch_failed = report_unattended(error);
  if (!batch_failed && reply->error != 0) {
    fail(error, RPC_CANTRECV, reply->error, reply->error_text);
  } else if (!batch_failed) {
    lock.unlock();
    again = decode(invocation, auth, *reply, error);
    lock.lock();
  }
  transport().release(reply);
  return again;
}

}  // namespace rpcrdma::tirpc
