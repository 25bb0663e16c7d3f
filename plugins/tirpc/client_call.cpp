// clnt_call(), with the habits that programs know from TCP.
#include "tirpc/client.hpp"
#include "tirpc/encoder.hpp"

namespace rpcrdma::tirpc {
namespace {

/// A call that nobody waits for still has to end some time.
constexpr std::chrono::seconds unattended_timeout(25);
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

void set_error(rpc_err& error, clnt_stat status, int code, std::string_view text) {
  error.re_status = code == -ETIMEDOUT ? RPC_TIMEDOUT : status;
  error.re_errno = -code;
  set_last_error(text);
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
          return from(handle)->call({procedure, encode, arguments, decode, results, {}, {}},
                                    timeout);
        },
    .cl_abort = [](CLIENT*) {},
    .cl_geterr =
        [](CLIENT* handle, rpc_err* error) {
          Client* client = from(handle);
          const SharedLoop::Lock lock(*client->peer_->loop);
          *error = this_thread().last_called == client ? this_thread().error : client->last_error_;
        },
    .cl_freeres = [](CLIENT*, xdrproc_t routine,
                     void* value) { return free_decoded(routine, value); },
    .cl_destroy =
        [](CLIENT* handle) {
          if (ThreadState& state = this_thread();
              state.announced_for == from(handle) || state.last_called == from(handle)) {
            state = {};
          }
          std::default_delete<Client>()(from(handle));
        },
    .cl_control = [](CLIENT* handle, u_int request, void* value) -> bool_t {
      return from(handle)->control(request, value) ? TRUE : FALSE;
    },
};

void Client::announce(MutableBytes buffer) {
  this_thread().announced_for = this;
  this_thread().announced = buffer;
}

clnt_stat Client::call(Invocation invocation, timeval timeout) noexcept {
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

bool Client::decode(const Invocation& invocation, AUTH* auth, const rpcrdma_reply& reply,
                    rpc_err& error) {
  Decoder decoder({reply.pieces, reply.count}, invocation.announced);
  std::array<char, MAX_AUTH_BYTES> verifier;  // NOLINT(*-member-init)
  rpc_msg header{};
  header.acpted_rply.ar_verf.oa_base = verifier.data();
  header.acpted_rply.ar_results.proc = nothing;
  if (::xdr_replymsg(decoder.xdr(), &header) == FALSE) {
    set_error(error, RPC_CANTDECODERES, 0, "the reply's RPC header is malformed");
    return false;
  }
  ::_seterr_reply(&header, &error);
  std::unique_lock auth_lock(auth_mutex_);
  if (error.re_status != RPC_SUCCESS) {
    set_last_error(::clnt_sperrno(error.re_status));
    // Only a call that was refused for its credentials is sure not to have run.
    return error.re_status == RPC_AUTHERROR && is_stateless(auth) &&
           AUTH_REFRESH(auth, &header) != FALSE;
  }
  if (AUTH_VALIDATE(auth, &header.acpted_rply.ar_verf) == FALSE) {
    error.re_status = RPC_AUTHERROR;
    error.re_why = AUTH_INVALIDRESP;
    set_last_error("the reply's verifier is not valid");
    return false;
  }
  auth_lock.unlock();
  if (AUTH_UNWRAP(auth, decoder.xdr(), invocation.decode != nullptr ? invocation.decode : nothing,
                  static_cast<caddr_t>(invocation.results)) == FALSE) {
    set_error(error, RPC_CANTDECODERES, 0,
              "the results cannot be decoded, or outgrow their buffer");
  }
  return false;
}

bool Client::attempt(const Invocation& invocation, rpc_err& error) {
  error = {};
  AUTH* auth = handle_.cl_auth;
  // RPCSEC_GSS checks a reply against its newest call, so it can have only one in flight.
  std::unique_lock auth_lock(auth_mutex_, std::defer_lock);
  if (!is_stateless(auth)) {
    auth_lock.lock();
  }
  const bool waits = invocation.timeout != Duration{};
  Encoder encoder(*peer_, waits && is_stateless(auth) ? Borrow::registered : Borrow::never);
  if (!encode(invocation, auth, encoder.xdr()) || (!waits && !encoder.move_to_pool())) {
    if (encoder.overflowed()) {
      set_error(error, RPC_CANTSEND, -EMSGSIZE,
                "the call is over `max_message`, or its connection is gone");
    } else {
      set_error(error, RPC_CANTENCODEARGS, 0, "the arguments cannot be encoded");
    }
    return false;
  }

  SharedLoop& loop = *peer_->loop;
  SharedLoop::Lock lock(loop);
  if (!waits) {
    wait_for_unattended(lock, max_unattended - 1);
  }
  if (peer_->connection == nullptr) {
    set_error(error, RPC_CANTSEND, -ENOTCONN, explain(Errc::not_connected));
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
                          .context = &awaited};
  if ((waits ? transport().call(peer_->connection, &call, &reply, &refusal)
             : send_unattended(call, refusal)) != 0) {
    set_error(error, RPC_CANTSEND, refusal.code, std::data(refusal.text));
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
  if (reply->error != 0) {
    set_error(error, RPC_CANTRECV, reply->error, reply->error_text);
  } else if (!report_unattended(error)) {
    lock.unlock();
    again = decode(invocation, auth, *reply, error);
    lock.lock();
  }
  transport().release(reply);
  return again;
}

int Client::send_unattended(rpcrdma_call call, rpcrdma_error& error) {
  call.result = {};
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
    attendant().set_calls_outstanding(true);
  }
  return result;
}

void Client::on_unattended(int result) {
  // ERR_CHUNK is how our server ends a call whose procedure sends no reply.
  if (unattended_error_ == 0 && result != -raw(Errc::err_chunk)) {
    unattended_error_ = result;
  }
  if (--unattended_ == 0 && attendant_) {
    attendant_->set_calls_outstanding(false);
  }
  for (; !awaiting_unattended_.empty(); awaiting_unattended_.pop_back()) {
    peer_->loop->finish(*awaiting_unattended_.back());
  }
}

bool Client::report_unattended(rpc_err& error) {
  if (unattended_error_ == 0) {
    return false;
  }
  error.re_status = RPC_CANTSEND;
  error.re_errno = -std::exchange(unattended_error_, 0);
  set_last_error("an earlier call with a zero timeout failed: " +
                 explain(static_cast<Errc>(error.re_errno)));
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
