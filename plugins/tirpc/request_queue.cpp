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
  } else {
    doorbell.reset();
  }
}

RequestQueue::~RequestQueue() {
  if (is_registered) {
    ::xprt_unregister(connection.xprt());
  }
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
