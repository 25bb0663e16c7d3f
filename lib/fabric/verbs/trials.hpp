// Finds out what a device can do by trying it. Capability flags speak for the kernel's driver and
// not for its provider, and some providers hand out objects that they then refuse to use.
//
// A trial sends no packet. Its verdict is kept for the life of the process, unless a shortage has
// spoilt the trial.
#pragma once

#include <rdma/rdma_cma.h>

#include "base/error.hpp"

namespace rpcrdma::fabric::verbs {

/// False only if the device refuses them, as EFA does, and mana before rdma-core 53.
bool has_reliable_connections(ibv_device& device);
/// What to say then.
Error no_reliable_connections(std::string_view device);

/// Whether a type-2 window can be bound and invalidated. `context` is of the device that `id` is
/// bound to. hns and mana allocate windows that fail at one of the two.
bool has_working_windows(ibv_context& context, const rdma_cm_id& id);
/// Overturns that verdict.
void give_up_windows(ibv_device& device);

}  // namespace rpcrdma::fabric::verbs
