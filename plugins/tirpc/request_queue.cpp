#include "tirpc/request_queue.hpp"

#include <rpc/rpc_com.h>

#include "tirpc/listener_xprt.hpp"

namespace rpcrdma::tirpc {

bool fits_libtirpc(int descriptor) {
  return descriptor < FD_SETSIZE && descriptor < ::_rpc_dtablesize();
}

RequestQueue::RequestQueue(ListenerXprt& its_listener, std::shared_ptr<SharedHandle> shared)
    : listener(its_listener), connection(std::move(shared), this), doorbell(std::in_place) {
  if (fits_libtirpc(doorbell->get())) {
    connection.xprt()->xp_fd = doorbell->get();
    names.emplace(doorbell->get(), ends());
  } else {
    doorbell.reset();
  }
}

RequestQueue::~RequestQueue() {
  close();
}

void RequestQueue::close() {
  if (std::exchange(is_registered, false)) {
    ::xprt_unregister(connection.xprt());
  }
  names.reset();
  doorbell.reset();
  hook.unlink();
  is_closed = true;
}

SocketNames::Ends RequestQueue::ends() {
  const SVCXPRT& xprt = *connection.xprt();
  return {Address(static_cast<const sockaddr*>(xprt.xp_ltaddr.buf)),
          Address(static_cast<const sockaddr*>(xprt.xp_rtaddr.buf))};
}

void RequestQueue::on_late_reply() {
  listener.note_late_reply();
}

void RequestQueue::reply_by_parent(rpc_msg& message) {
  listener.reply_by_parent(call, message);
}

void RequestQueue::on_short_reply() {
  listener.resume_loop();
}

void RequestQueue::on_readable() {
  listener.serve_connection(*this);
}

void RequestQueue::on_destroy() {
  listener.destroy_connection(*this);
}

}  // namespace rpcrdma::tirpc
