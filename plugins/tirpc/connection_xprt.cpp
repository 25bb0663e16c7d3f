#include "tirpc/connection_xprt.hpp"

#include "tirpc/encoder.hpp"

namespace rpcrdma::tirpc {
namespace {

/// Without chunks (RFC 8166, section 4.2).
constexpr std::size_t transport_header_size = 7 * word_size;

ConnectionXprt& self(SVCXPRT* xprt) {
  return *static_cast<ConnectionXprt*>(xprt->xp_p1);
}

/// Its clients take an error for final, but resend a call whose connection is lost.
bool is_nfs(std::uint32_t program) {
  constexpr std::uint32_t nfs = 100003;
  constexpr std::uint32_t nfsacl = 100227;
  return program == nfs || program == nfsacl;
}

}  // namespace

bool_t nothing(XDR* /*xdr*/, ...) {  // NOLINT(cert-dcl50-cpp,*-variadic-functions)
  return TRUE;
}

bool_t free_decoded(xdrproc_t routine, void* value) {
  XDR xdr{};
  xdr.x_op = XDR_FREE;
  return routine(&xdr, value);
}

const struct SVCXPRT::xp_ops ConnectionXprt::operations{
    .xp_recv = [](SVCXPRT* xprt, rpc_msg* message) -> bool_t {
      return self(xprt).receive(*message) ? TRUE : FALSE;
    },
    .xp_stat =
        [](SVCXPRT* xprt) {
          shielded([xprt] { return self(xprt).conclude(), 0; });
          return XPRT_IDLE;
        },
    .xp_getargs = [](SVCXPRT* xprt, xdrproc_t decode, void* arguments) -> bool_t {
      return self(xprt).get_arguments(decode, arguments) ? TRUE : FALSE;
    },
    .xp_reply = [](SVCXPRT* xprt, rpc_msg* message) -> bool_t {
      return shielded([&] { return self(xprt).reply(*message) ? 0 : -1; }) == 0 ? TRUE : FALSE;
    },
    .xp_freeargs = [](SVCXPRT*, xdrproc_t routine,
                      void* value) { return free_decoded(routine, value); },
    .xp_destroy = [](SVCXPRT* xprt) { shielded([xprt] { return self(xprt).destroy(), 0; }); },
};

ConnectionXprt::ConnectionXprt(std::shared_ptr<SharedHandle> shared, Owner* owner)
    : shared_(std::move(shared)),
      owner_(owner),
      max_inline_reply_(transport().info(shared_->connection)->send_threshold -
                        transport_header_size),
      xprt_(std::make_unique<Xprt>(operations, this, *transport().info(shared_->connection))) {}

ConnectionXprt::~ConnectionXprt() {
  if (ever_secured_) {
    retire(std::move(xprt_));
  }
}

void ConnectionXprt::destroy() {
  if (owner_ != nullptr && !shared_->loop->is_inherited()) {
    owner_->on_destroy();
  }
}

ConnectionXprt* ConnectionXprt::from(SVCXPRT* xprt) {
  return xprt != nullptr && xprt->xp_ops == &operations ? &self(xprt) : nullptr;
}

void ConnectionXprt::begin(rpcrdma_request& request) {
  request_ = &request;
  whole_ = to_iovec({static_cast<const std::byte*>(request.data), request.size});
  decoder_.reset();
  xprt()->xp_verf = {};
  secured_at_.reset();
  received_ = false;
  dispatcher_ = std::this_thread::get_id();
}

/// Whether libtirpc has got as far as the program. RPCSEC_GSS gives a verifier only to a call that
/// it lets through.
bool ConnectionXprt::was_admitted() const {
  return received_ && (!secured_at_ || xprt_->get()->xp_verf.oa_flavor == RPCSEC_GSS);
}

void ConnectionXprt::end() {
  if (request_ != nullptr) {
    (was_admitted() ? transport().finish : transport().drop)(std::exchange(request_, nullptr));
  }
  dispatcher_ = std::thread::id();
}

bool ConnectionXprt::receive(rpc_msg& message) {
  if (!is_dispatching_thread()) {
    if (owner_ != nullptr) {
      owner_->on_readable();
    }
    return false;
  }
  reentered_ = decoder_.has_value();
  if (request_ == nullptr || reentered_ ||
      ::xdr_callmsg(decoder_.emplace(std::span(&whole_, 1)).xdr(), &message) == FALSE) {
    return false;
  }
  received_ = true;
  if (message.rm_call.cb_cred.oa_flavor == RPCSEC_GSS) {
    secured_at_ = std::time(nullptr);
    ever_secured_ = true;
  }
  return true;
}

/// libtirpc's dispatcher is done with the request, but still holds its verifier.
void ConnectionXprt::conclude() {
  if (!is_dispatching_thread() || std::exchange(reentered_, false) || !secured_at_ ||
      shared_->loop->is_inherited()) {
    return;
  }
  on_contexts_swept(*secured_at_);
  // A one-way call that its caller has not marked as one. To drop it would end the connection, and
  // the context with it.
  if (request_ != nullptr && (request_->flags & RPCRDMA_NO_REPLY) == 0 && was_admitted() &&
      !is_nfs(request_->program)) {
    ::svcerr_systemerr(xprt());
  }
}

bool ConnectionXprt::get_arguments(xdrproc_t decode, void* arguments) {
  return request_ != nullptr && decoder_ &&
         SVCAUTH_UNWRAP(&SVC_XP_AUTH(xprt()), decoder_->xdr(), decode,
                        static_cast<caddr_t>(arguments)) != FALSE;
}

void ConnectionXprt::refuse(Error why) const {
  log_error(shared_->loop->options(), "svc_sendreply", why.text);
  throw Failure(std::move(why));
}

bool ConnectionXprt::encode(rpc_msg message, Encoder& encoder) {
  message.rm_xid = request_->xid;
  const accepted_reply& accepted = message.acpted_rply;
  if (message.rm_reply.rp_stat != MSG_ACCEPTED || accepted.ar_stat != SUCCESS) {
    return ::xdr_replymsg(encoder.xdr(), &message) != FALSE;
  }
  return encoder.put_words(message.rm_xid, REPLY, MSG_ACCEPTED) &&
         encoder.put_auth(accepted.ar_verf) && encoder.put_words(SUCCESS) &&
         SVCAUTH_WRAP(&SVC_XP_AUTH(xprt()), encoder.xdr(), accepted.ar_results.proc,
                      accepted.ar_results.where) != FALSE;
}

/// A reply to a callback is inline, or fails.
bool ConnectionXprt::is_long(const Encoder& encoder) const {
  return owner_ != nullptr && encoder.size() > max_inline_reply_;
}

int ConnectionXprt::send(Encoder& encoder) {
  SharedLoop::Lock lock(*shared_->loop);
  const rpcrdma_message message = encoder.take();
  rpcrdma_request& request = *std::exchange(request_, nullptr);
  if (is_long(encoder)) {
    return shared_->long_replies.send(lock, shared_, request, message);
  }
  if (owner_ != nullptr) {
    owner_->on_short_reply();
  }
  const int result = transport().reply(&request, &message, nullptr, nullptr);
  // The next request's routine may take long.
  transport().flush(shared_->loop->get());
  return result;
}

bool ConnectionXprt::reply(rpc_msg& message) {
  if (shared_->loop->is_inherited()) {
    refuse({Errc::not_connected,
            "a forked child cannot reply: the RDMA connection stays with its parent"});
  }
  if (!is_busy()) {
    refuse({Errc::not_connected,
            "a reply on RDMA has to be sent before its dispatch routine returns"});
  }
  if (request_ == nullptr) {
    return true;  // TCP would send a second reply, and the caller would discard it
  }
  // After a reconnect the caller's context is gone, and its whole batch would vanish unnoticed.
  if (secured_at_ && message.rm_reply.rp_stat == MSG_DENIED &&
      (request_->flags & RPCRDMA_NO_REPLY) != 0) {
    const SharedLoop::Lock lock(*shared_->loop);
    transport().drop(std::exchange(request_, nullptr));
    return true;
  }
  Encoder encoder(*shared_, Borrow::never);
  if (!encode(message, encoder) || (is_long(encoder) && !encoder.move_to_pool())) {
    const Error shortage = encoder.shortage();
    refuse(shortage ? shortage : Error(Errc::invalid_argument, "the results cannot be encoded"));
  }

  const int result = send(encoder);
  if (result == -raw(Errc::too_big)) {
    refuse({Errc::too_big,
            "the reply outgrew the room that its caller made; raise `reply_size` there"});
  }
  if (result != 0) {
    set_last_error(explain(static_cast<Errc>(-result)));
  }
  return result == 0;
}

}  // namespace rpcrdma::tirpc
