// Owners for rdma-core's objects.
#pragma once

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <memory>

#include "base/address.hpp"
#include "base/error.hpp"
#include "fabric/verbs/device_file.hpp"
#include "fabric/verbs/fork_lock.hpp"

namespace rpcrdma::fabric::verbs {

/// After a device has been removed these fail, and there is nothing left to free.
template <auto destroy>
struct Destroy {
  template <typename T>
  void operator()(T* object) const {
    without_fork<destroy>(object);
  }
};

using EventChannel = std::unique_ptr<rdma_event_channel, Destroy<rdma_destroy_event_channel>>;
using CmId = std::unique_ptr<rdma_cm_id, Destroy<rdma_destroy_id>>;
/// Destroying an id waits for its events to be acknowledged, so this must go first.
using CmEvent = std::unique_ptr<rdma_cm_event, Destroy<rdma_ack_cm_event>>;
using ProtectionDomain = std::unique_ptr<ibv_pd, Destroy<ibv_dealloc_pd>>;
using CompletionChannel = std::unique_ptr<ibv_comp_channel, Destroy<ibv_destroy_comp_channel>>;
using Cq = std::unique_ptr<ibv_cq, Destroy<ibv_destroy_cq>>;
/// librdmacm keeps the queue pair in its id.
using QueuePair = std::unique_ptr<rdma_cm_id, Destroy<rdma_destroy_qp>>;
/// One that no id has.
using Qp = std::unique_ptr<ibv_qp, Destroy<ibv_destroy_qp>>;
using Mr = std::unique_ptr<ibv_mr, Destroy<ibv_dereg_mr>>;
/// ibv_dealloc_mw() and ibv_dealloc_td() are static, so they cannot be part of a type.
inline void deallocate_window(ibv_mw* mw) {
  ::ibv_dealloc_mw(mw);
}
using Mw = std::unique_ptr<ibv_mw, Destroy<deallocate_window>>;
inline void deallocate_thread_domain(ibv_td* td) {
  ::ibv_dealloc_td(td);
}
using ThreadDomain = std::unique_ptr<ibv_td, Destroy<deallocate_thread_domain>>;
using DeviceList = std::unique_ptr<ibv_device*, Destroy<ibv_free_device_list>>;
using DeviceContext = std::unique_ptr<ibv_context, Destroy<ibv_close_device>>;

/// Takes what the call that does `action` returned, and throws if that is null.
template <typename Owner>
Owner own(typename Owner::pointer object, std::string_view action) {
  if (object == nullptr) {
    throw Failure(system_error(action));
  }
  return Owner(object);
}

inline void set_nonblocking(int fd) {
  ::fcntl(fd, F_SETFL, ::fcntl(fd, F_GETFL) | O_NONBLOCK);
}

/// Null, with errno set, if none is waiting.
inline CmEvent read_event(rdma_event_channel& channel) {
  rdma_cm_event* event = nullptr;
  return CmEvent(without_fork<rdma_get_cm_event>(&channel, &event) == 0 ? event : nullptr);
}

}  // namespace rpcrdma::fabric::verbs
