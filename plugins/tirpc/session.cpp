#include "tirpc/session.hpp"

#include <cstdlib>

#include "base/address.hpp"
#include "tirpc/encoder.hpp"

namespace rpcrdma::tirpc {
namespace {

Session& self(SVCXPRT* xprt) {
  return *static_cast<Session*>(xprt->xp_p1);
}

netbuf to_netbuf(sockaddr_storage& address) {
  return {sizeof address, Address(address).size(), &address};
}

}  // namespace

bool_t nothing(XDR* /*xdr*/, ...) {  // NOLINT(cert-dcl50-cpp)
  return TRUE;
}

bool_t free_decoded(xdrproc_t routine, void* value) {
  XDR xdr{};
  xdr.x_op = XDR_FREE;
  return routine(&xdr, value);
}

Xprt::Xprt(const struct SVCXPRT::xp_ops& operations, void* owner, const rpcrdma_info& info)
    : local_(info.local), peer_(info.peer) {
  static const struct SVCXPRT::xp_ops2 no_control{
      [](SVCXPRT*, u_int, void*) -> bool_t { return FALSE; }};
  // No RDMA peer needs privilege for a low port, so it must not be trusted for having one.
  if (Address(peer_).port() < IPPORT_RESERVED) {
    peer_ = Address(peer_).with_port(UINT16_MAX).storage();
  }
  xprt_.xp_fd = -1;
  xprt_.xp_port = Address(local_).port();
  xprt_.xp_ops = &operations;
  xprt_.xp_ops2 = &no_control;
  xprt_.xp_netid = ::strdup(local_.ss_family == AF_INET6 ? "rdma6" : "rdma");
  xprt_.xp_ltaddr = to_netbuf(local_);
  xprt_.xp_rtaddr = to_netbuf(peer_);
  xprt_.xp_addrlen = static_cast<int>(xprt_.xp_rtaddr.len);
  std::memcpy(&xprt_.xp_raddr, &peer_, sizeof xprt_.xp_raddr);
  xprt_.xp_p1 = owner;
  xprt_.xp_p3 = &extension_;
}

Xprt::~Xprt() {
  std::free(xprt_.xp_netid);  // NOLINT(*-no-malloc): libtirpc may replace it
}

const struct SVCXPRT::xp_ops Session::operations{
    .xp_recv = [](SVCXPRT* xprt, rpc_msg* message) -> bool_t {
      return self(xprt).receive(*message) ? TRUE : FALSE;
    },
    .xp_stat = [](SVCXPRT*) { return XPRT_IDLE; },
    .xp_getargs = [](SVCXPRT* xprt, xdrproc_t decode, void* arguments) -> bool_t {
      return self(xprt).get_arguments(decode, arguments) ? TRUE : FALSE;
    },
    .xp_reply = [](SVCXPRT* xprt, rpc_msg* message) -> bool_t {
      return shielded([&] { return self(xprt).reply(*message) ? 0 : -1; }) == 0 ? TRUE : FALSE;
    },
    .xp_freeargs = [](SVCXPRT*, xdrproc_t routine,
                      void* value) { return free_decoded(routine, value); },
    .xp_destroy = [](SVCXPRT* xprt) { self(xprt).doomed_ = true; },
};

Session::Session(std::shared_ptr<Peer> peer)
    : peer_(std::move(peer)), xprt_(operations, this, *transport().info(peer_->connection)) {}

Session* Session::from(SVCXPRT* xprt) {
  return xprt != nullptr && xprt->xp_ops == &operations ? &self(xprt) : nullptr;
}

void Session::begin(rpcrdma_request& request) {
  request_ = &request;
  whole_ = to_iovec({static_cast<const std::byte*>(request.data), request.size});
  decoder_.reset();
}

bool Session::end() {
  if (request_ != nullptr) {
    transport().drop(std::exchange(request_, nullptr));
  }
  return !doomed_;
}

bool Session::receive(rpc_msg& message) {
  return request_ != nullptr && !decoder_ &&
         ::xdr_callmsg(decoder_.emplace(std::span(&whole_, 1)).xdr(), &message) != FALSE;
}

bool Session::get_arguments(xdrproc_t decode, void* arguments) {
  return request_ != nullptr && decoder_ &&
         SVCAUTH_UNWRAP(&SVC_XP_AUTH(xprt()), decoder_->xdr(), decode,
                        static_cast<caddr_t>(arguments)) != FALSE;
}

bool Session::reply(rpc_msg& message) {
  if (request_ == nullptr) {
    set_last_error("that call has been answered already");
    return false;
  }
  rpc_msg header = message;
  header.rm_xid = request_->xid;
  const bool has_results =
      header.rm_reply.rp_stat == MSG_ACCEPTED && header.acpted_rply.ar_stat == SUCCESS;
  if (has_results) {
    header.acpted_rply.ar_results.proc = nothing;
  }
  const auto& results = message.acpted_rply.ar_results;
  Encoder encoder(*peer_, Borrow::never);
  if (::xdr_replymsg(encoder.xdr(), &header) == FALSE ||
      (has_results &&
       SVCAUTH_WRAP(&SVC_XP_AUTH(xprt()), encoder.xdr(), results.proc, results.where) == FALSE)) {
    set_last_error(encoder.overflowed() ? "the reply is over `max_message`"
                                        : "the results cannot be encoded");
    return false;
  }

  const SharedLoop::Lock lock(*peer_->loop);
  const rpcrdma_message encoded = encoder.take();
  const int result =
      transport().reply(std::exchange(request_, nullptr), &encoded, nullptr, nullptr);
  // The next request's routine may take long.
  transport().flush(peer_->loop->get());
  if (result != 0) {
    set_last_error(explain(static_cast<Errc>(-result)));
  }
  return result == 0;
}

}  // namespace rpcrdma::tirpc
