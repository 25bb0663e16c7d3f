#pragma once

#include <rpcrdma/tirpc.h>

#include <atomic>
#include <functional>
#include <thread>

#include "probe.h"

// From rpcgen -m.
extern "C" void probe_2(svc_req* request, SVCXPRT* xprt);
extern "C" void probe_cb_1(svc_req* request, SVCXPRT* xprt);

namespace rpcrdma::test {

const rpcrdma_program& probe_description();

/// What the procedures leave behind.
struct ProbeState {
  std::atomic<unsigned> noted = 0;
  /// Runs of PROBE_ECHO, PROBE_WAIT and PROBE_PLAY.
  std::atomic<unsigned> runs = 0;
  std::atomic<bool> gate_is_open = false;
  std::atomic<bool> second_reply_worked = false;
  /// Of the last PROBE_PLAY.
  std::atomic<SVCXPRT*> xprt = nullptr;
  std::jthread recaller;
  std::atomic<unsigned> recalled = 0;
  /// For PROBE_RUN and PROBE_CB_RUN. It is set before the server's thread starts.
  std::function<unsigned(unsigned, SVCXPRT*)> routine;
};
ProbeState& probe_state();

}  // namespace rpcrdma::test
