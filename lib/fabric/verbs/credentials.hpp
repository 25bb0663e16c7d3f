// The kernel takes a write() to an RDMA file only under the very credentials that opened it.
// setgroups(), setfsuid(), capset() and fork() all make new ones, even if the change is undone.
// That concerns all of the connection manager, and the way in which rxe and siw post work.
#pragma once

#include "fabric/verbs/objects.hpp"

namespace rpcrdma::fabric::verbs {

/// If this thread may not use the channel of `id`, moves the id to a new file under the same
/// descriptor, which has to be watched anew. Returns the old file then. Throws Failure.
Descriptor renew_channel(rdma_cm_id& id);

/// The ids of the connect requests that wait for a listener stay with its old file. Moves them too.
void move_requests(const Descriptor& from, const rdma_event_channel& to);

/// Has rxe or siw send what is in its send queue, by an ioctl(), which any credentials may make.
/// Returns 0 or an errno value.
int ring_by_ioctl(const ibv_qp& qp, rdma_driver_id driver);

}  // namespace rpcrdma::fabric::verbs
