#pragma once

#include <future>

#include "tirpc/probe_fixture.hpp"

namespace rpcrdma::test {

inline ClientHandle callback_handle(SVCXPRT* xprt) {
  return ClientHandle(rpcrdma_svc_callback(xprt, PROBE_CB, PROBE_CB_V1));
}

inline void serve_callbacks(const ClientHandle& client) {
  REQUIRE(rpcrdma_clnt_serve(client.get(), PROBE_CB, PROBE_CB_V1, probe_cb_1) == 0);
}

/// A client, and its server's handle for callbacks. PROBE_CB_RUN stops at the stage that it is
/// given.
struct CallbackPair {
  CallbackPair() {
    const auto routine = [this](unsigned stage, SVCXPRT* xprt) {
      stage == 0 ? handed_over.set_value(callback_handle(xprt)) : stages.stop_at(stage);
      return 0U;
    };
    client = probe.emplace(ProbeSettings{.routine = routine}).connect();
    REQUIRE(run_routine(client.get(), 0) == RPC_SUCCESS);
    back = handed_over.get_future().get();
  }

  Stages stages;
  std::promise<ClientHandle> handed_over;
  std::optional<Probe> probe;
  ClientHandle client;
  ClientHandle back;
};

}  // namespace rpcrdma::test
