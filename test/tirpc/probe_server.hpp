#pragma once

#include <rpcrdma/tirpc.h>

#include <atomic>
#include <thread>

#include "probe.h"

// From rpcgen -m.
extern "C" void probe_2(svc_req* request, SVCXPRT* xprt);
extern "C" void probe_cb_1(svc_req* request, SVCXPRT* xprt);

namespace rpcrdma::test {

const rpcrdma_program& probe_description();

/// What the procedures leave behind.
struct ProbeState {
  unsigned noted = 0;
  std::jthread recaller;
  std::atomic<unsigned> recalled = 0;
};
ProbeState& probe_state();

}  // namespace rpcrdma::test
