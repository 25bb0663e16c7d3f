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

/// Null if none is waiting.
inline CmEvent next_event(rdma_event_channel& channel) {
  rdma_cm_event* event = nullptr;
  return CmEvent(without_fork<rdma_get_cm_event>(&channel, &event) == 0 ? event : nullptr);
}

/// A connection manager id with an event channel of its own, and later the protection domain of
/// its connection alone: a key that is given to one peer means nothing to another. Regions share
/// it, since they may outlive the queue pair.
struct Domain {
  /// With a new id; both throw Failure.
  Domain();
  /// With one that a listener was given.
  explicit Domain(CmId& accepted);

  /// False, with errno set, on failure.
  [[nodiscard]] bool bind(const Address& address) const;
  /// Once `id` has a device: has its queue pair made on `context`, which is of that device.
  void use(std::shared_ptr<ibv_context> context);
  /// Whether the connection manager's messages cannot leave now. On iWARP, TCP keeps them.
  [[nodiscard]] bool waits_for_port() const;

  std::shared_ptr<ibv_context> own_context;
  EventChannel channel;
  CmId id;
  std::shared_ptr<DeviceFile> file;
  ProtectionDomain pd;
  /// Until the device has refused a region for that.
  bool relaxes_ordering = true;
};

}  // namespace rpcrdma::fabric::verbs
