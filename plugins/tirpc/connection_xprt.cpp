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
  call_ = request;
  begun_.store(begun_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  is_cut_off_.store(false, std::memory_order_relaxed);
  request_.store(&request, std::memory_order_release);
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

bool ConnectionXprt::is_awaited() const {
  return is_unanswered() && (call_.flags & RPCRDMA_NO_REPLY) == 0 && was_admitted();
}

void ConnectionXprt::defer() {
  may_be_held_ = true;
  dispatcher_ = std::thread::id();
}

void ConnectionXprt::end(Caller caller) {
  if (rpcrdma_request* request = is_unanswered() ? request_.exchange(nullptr) : nullptr) {
    const bool wants_reply = (call_.flags & RPCRDMA_NO_REPLY) == 0;
    is_cut_off_ = wants_reply;
    if (!was_admitted()) {
      transport().drop(request);
    } else if (wants_reply && (!secured_at_ || !verifier_.empty()) &&
               (is_nfs(call_.program) ? caller == Caller::has_given_up : secured_at_.has_value())) {
      end_with_error(*request);
    } else {
      transport().finish(request);
    }
  }
  dispatcher_ = std::thread::id();
}

/// To end a call of NFS or RPCSEC_GSS without a reply would end its connection.
void ConnectionXprt::end_with_error(rpcrdma_request& request) {
  rpc_msg message{};
  message.rm_xid = request.xid;
  message.rm_direction = REPLY;
  message.acpted_rply.ar_verf = secured_at_ ? xprt()->xp_verf : opaque_auth{};
  message.acpted_rply.ar_stat = SYSTEM_ERR;
  alignas(std::uint32_t) std::array<char, 6 * word_size + MAX_AUTH_BYTES> bytes{};
  XDR xdr{};
  ::xdrmem_create(&xdr, bytes.data(), bytes.size(), XDR_ENCODE);
  ::xdr_replymsg(&xdr, &message);
  const iovec piece{bytes.data(), XDR_GETPOS(&xdr)};
  const rpcrdma_message reply{&piece, 1, nullptr};
  transport().reply(&request, &reply, nullptr, nullptr);
}

void ConnectionXprt::reply_with(Bytes message) {
  if (rpcrdma_request* request = request_.exchange(nullptr)) {
    const iovec piece = to_iovec(message);
    const rpcrdma_message reply{&piece, 1, nullptr};
    transport().reply(request, &reply, nullptr, nullptr);
  }
}

bool ConnectionXprt::receive(rpc_msg& message) {
  if (!is_dispatching_thread()) {
    if (owner_ != nullptr) {
      owner_->on_readable();
    }
    return false;
  }
  reentered_ = decoder_.has_value();
  if (!is_unanswered() || reentered_ ||
      ::xdr_callmsg(decoder_.emplace(std::span(&whole_, 1)).xdr(), &message) == FALSE) {
    return false;
  }
  received_ = true;
  if (message.rm_call.cb_cred.oa_flavor == RPCSEC_GSS) {
    secured_at_ = std::time(nullptr);
    verifier_.clear();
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
  if (is_awaited()) {
    opaque_auth& verifier = xprt()->xp_verf;
    verifier_.assign(verifier.oa_base, std::next(verifier.oa_base, verifier.oa_length));
    verifier.oa_base = verifier_.data();
  }
}

bool ConnectionXprt::get_arguments(xdrproc_t decode, void* arguments) {
  return is_unanswered() && decoder_ &&
         SVCAUTH_UNWRAP(&SVC_XP_AUTH(xprt()), decoder_->xdr(), decode,
                        static_cast<caddr_t>(arguments)) != FALSE;
}

void ConnectionXprt::refuse(Error why) const {
  log_error(shared_->loop->options(), "svc_sendreply", why.text);
  throw Failure(std::move(why));
}

bool ConnectionXprt::encode(rpc_msg& message, Encoder& encoder) {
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

int ConnectionXprt::send(rpcrdma_request& request, Encoder& encoder) {
  SharedLoop::Lock lock(*shared_->loop);
  const rpcrdma_message message = encoder.take();
  if (is_long(encoder)) {
    return shared_->long_replies.send(lock, shared_, request, message);
  }
  if (owner_ != nullptr && is_dispatching_thread()) {
    owner_->on_short_reply();
  }
  const int result = transport().reply(&request, &message, nullptr, nullptr);
  // The next request's routine may take long.
  transport().flush(shared_->loop->get());
  return result;
}

bool ConnectionXprt::reply(rpc_msg& message) {
  if (shared_->loop->is_inherited()) {
    reply_in_child(message);
    return true;
  }
  if (owner_ != nullptr && !is_dispatching_thread()) {
    may_be_held_ = true;
    owner_->on_late_reply();
  }
  rpcrdma_request* request = request_.exchange(nullptr);
  if (request == nullptr && is_cut_off_) {
    refuse({Errc::not_connected,
            owner_ != nullptr
                ? "the reply comes too late: its connection has ended, or its caller is of another "
                  "implementation and had to be given its credit back"
                : "the reply to a callback has to be sent before its dispatch routine returns"});
  }
  // TCP would send a second reply, and the caller would discard it.
  return request == nullptr || reply_to(*request, message);
}

void ConnectionXprt::reply_in_child(rpc_msg message) {
  if (owner_ == nullptr || secured_at_) {
    refuse({Errc::not_connected,
            "a forked child cannot reply to a callback or under RPCSEC_GSS: the RDMA connection "
            "stays with its parent"});
  }
  message.rm_xid = call_.xid;
  try {
    owner_->reply_by_parent(message);
  } catch (const Failure& failure) {
    refuse(failure.error());
  }
}

/// After a reply that could not be encoded, the program may give another.
void ConnectionXprt::put_back(rpcrdma_request& request, std::uint64_t begun) {
  const SharedLoop::Lock lock(*shared_->loop);
  if (begun == begun_ && shared_->connection != nullptr) {
    request_ = &request;
  } else {
    transport().drop(&request);
  }
}

bool ConnectionXprt::reply_to(rpcrdma_request& request, rpc_msg message) {
  // After a reconnect the caller's context is gone, and its whole batch would vanish unnoticed.
  if (message.rm_reply.rp_stat == MSG_DENIED && (request.flags & RPCRDMA_NO_REPLY) != 0 &&
      secured_at_) {
    const SharedLoop::Lock lock(*shared_->loop);
    transport().drop(&request);
    return true;
  }
  bool is_sent = false;
  const ScopeExit unless_sent([&, begun = begun_.load(std::memory_order_relaxed)] {
    if (!is_sent) {
      put_back(request, begun);
    }
  });
  message.rm_xid = request.xid;
  Encoder encoder(*shared_, Borrow::never);
  if (!encode(message, encoder) || (is_long(encoder) && !encoder.move_to_pool())) {
    const Error shortage = encoder.shortage();
    refuse(shortage ? shortage : Error(Errc::invalid_argument, "the results cannot be encoded"));
  }

  is_sent = true;
  const int result = send(request, encoder);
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
