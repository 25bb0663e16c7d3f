// Opens the connection manager's file, also after the program has entered a chroot.
#pragma once

#include "fabric/verbs/objects.hpp"

namespace rpcrdma::fabric::verbs {

/// It does not block. Throws Failure.
EventChannel open_channel();

/// Whether this process has used the connection manager, and no longer sees /dev/infiniband.
/// rdma-core then lists no device, but those that librdmacm has opened still work.
bool is_confined();

}  // namespace rpcrdma::fabric::verbs
