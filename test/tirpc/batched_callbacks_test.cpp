// A server's callbacks with a zero timeout.
#include "tirpc/callback_fixture.hpp"

namespace rpcrdma::test {
namespace {

/// How many of them clnt_call() has accepted before the first that fails.
unsigned post_notes(CLIENT* client, unsigned count, unsigned delay_ms = 0) {
  unsigned accepted = 0;
  while (accepted < count && post(client, accepted, {}, delay_ms) == RPC_SUCCESS) {
    ++accepted;
  }
  return accepted;
}

}  // namespace

TEST_CASE("batched callbacks wait for a busy client, and clnt_destroy waits for them", "[fabric]") {
  CallbackPair pair;
  serve_callbacks(pair.client);
  REQUIRE(run_routine(pair.back.get(), 1, timeval{}) == RPC_TIMEDOUT);
  constexpr unsigned count = 1000;
  auto accepted = std::async(std::launch::async, post_notes, pair.back.get(), count, 0);
  CHECK(accepted.wait_for(std::chrono::milliseconds(200)) == std::future_status::timeout);
  pair.stages.pass(1);
  CHECK(accepted.get() == count);
  pair.back.reset();
  CHECK(probe_state().noted == count);
}

TEST_CASE("batched callbacks from a dispatch routine outlive their handle", "[fabric]") {
  constexpr unsigned count = 1000;
  std::optional<Probe> probe;
  probe.emplace(ProbeSettings{.routine = [](unsigned, SVCXPRT* xprt) {
    const ClientHandle back = callback_handle(xprt);
    probe_state().recalled = post_notes(back.get(), count);
    // These take long enough to be left when the listener is destroyed.
    for (unsigned number = count; number < count + 50; ++number) {
      post(back.get(), number, {}, 5);
    }
    return 0U;
  }});
  const ClientHandle client = probe->connect();
  serve_callbacks(client);
  REQUIRE(run_routine(client.get(), 0) == RPC_SUCCESS);
  probe.reset();
  CHECK(probe_state().recalled == count);
  CHECK(probe_state().noted == count + 50);
}

TEST_CASE("exit() in a dispatch routine waits for batched callbacks") {
  constexpr unsigned count = 100;
  probe_state().noted = 0;
  probe_state().routine = [](unsigned, SVCXPRT* xprt) -> unsigned {
    const unsigned accepted = post_notes(callback_handle(xprt).get(), count, 2);
    std::exit(accepted == count ? 0 : 1);  // NOLINT(concurrency-mt-unsafe)
  };
  SVCXPRT* xprt = rpcrdma_svc_create("127.0.0.1:0", nullptr);
  REQUIRE(rpcrdma_svc_reg(xprt, PROBE, PROBE_V2, probe_2) == 0);
  const std::string address = endpoint("127.0.0.1", xprt->xp_port);
  static_cast<void>(std::fflush(nullptr));  // or the child would write it again
  Child server([] { return svc_run(), false; });
  svc_destroy(xprt);

  const ClientHandle client = connect_rdma(address);
  serve_callbacks(client);
  CHECK(run_routine(client.get(), 0) == RPC_CANTRECV);
  CHECK(server.succeeds());
  CHECK(probe_state().noted == count);
}

TEST_CASE("a stuck client holds up the server's thread once, and its callbacks then fail") {
  Stages stages;
  const auto routine = [&stages](unsigned stage, SVCXPRT* xprt) {
    if (stage != 0) {
      return stages.stop_at(stage), 0U;
    }
    run_routine(callback_handle(xprt).get(), 1, timeval{});
    // A handle for each, so the limit has to be the connection's.
    for (unsigned number = 0; number < 1000; ++number) {
      probe_state().recalled += post(callback_handle(xprt).get(), number) == RPC_SUCCESS ? 1 : 0;
    }
    return 0U;
  };
  const Probe probe({.options = "stall_timeout=300ms", .routine = routine});
  const ClientHandle client = probe.connect();
  serve_callbacks(client);
  CHECK(run_routine(client.get(), 0) == RPC_SUCCESS);
  CHECK(probe_state().recalled == 255);
  stages.pass(1);
  CHECK(eventually([] { return probe_state().noted >= 255; }));
}

TEST_CASE("a batched callback that cannot go inline fails at once") {
  const CallbackPair pair;
  serve_callbacks(pair.client);
  CHECK(post(pair.back.get(), 0, noise(6000)) == RPC_CANTSEND);
  CHECK_SAYS(rpcrdma_last_error(), "`inline`");
  CHECK(post(pair.back.get(), 0) == RPC_SUCCESS);
  CHECK(ping(pair.back.get()) == RPC_SUCCESS);
  CHECK(probe_state().noted == 1);
}

TEST_CASE("a batched callback that the client refuses fails a later one") {
  const CallbackPair pair;
  REQUIRE(post(pair.back.get(), 0) == RPC_SUCCESS);
  // A client that serves no callbacks sees them only while it makes a call.
  const std::jthread caller([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      ping(pair.client.get());
    }
  });
  CHECK(ping(pair.back.get()) == RPC_CANTSEND);
  CHECK_SAYS(rpcrdma_last_error(), "an earlier call");
}

}  // namespace rpcrdma::test
