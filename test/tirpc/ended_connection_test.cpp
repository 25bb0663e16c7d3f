// A call that has been reported as failed, or sent again, must not start from an old queue.
#include "tirpc/callback_fixture.hpp"

namespace rpcrdma::test {
namespace {

constexpr timeval moment{0, 2000};

/// Leaves a routine that stops at stage 2, and notes behind it, with a peer that is at stage 1.
void queue_calls_behind_stage_one(CLIENT* client, const Stages& stages) {
  REQUIRE(ping(client) == RPC_SUCCESS);  // the first reply brings the credits
  REQUIRE(run_routine(client, 1, {0, 100'000}) == RPC_TIMEDOUT);
  REQUIRE(stages.reach(1));
  const std::uint64_t sent = counters_of(client).at("calls_sent");
  REQUIRE(run_routine(client, 2, {0, 100'000}) == RPC_TIMEDOUT);
  // A call may time out before it has been sent.
  while (counters_of(client).at("calls_sent") < sent + 5) {
    letter note{};
    REQUIRE(clnt_call(client, PROBE_NOTE, xdr_proc(xdr_letter), &note, xdr_proc(xdr_void), nullptr,
                      moment) == RPC_TIMEDOUT);
  }
}

}  // namespace

TEST_CASE("a server starts no queued call of a connection that ended during a routine") {
  Stages stages;
  const Probe probe(
      {.routine = [&](unsigned stage, SVCXPRT*) { return stages.stop_at(stage), 0U; }});
  ClientHandle client = probe.connect();
  queue_calls_behind_stage_one(client.get(), stages);
  stages.pass(1);
  REQUIRE(stages.reach(2));
  client.reset();
  std::this_thread::sleep_for(std::chrono::milliseconds(5));  // so that the routine is a long one
  stages.pass(2);
  const ClientHandle other = probe.connect();
  CHECK(noted(other.get()) == 0);
}

TEST_CASE("a client starts no queued callback of a connection that ended during a routine") {
  std::promise<void> lost;
  CallbackPair pair;
  serve_callbacks(pair.client);
  const auto on_lost = [](CLIENT*, void* promise) {
    static_cast<std::promise<void>*>(promise)->set_value();
  };
  REQUIRE(rpcrdma_clnt_on_disconnect(pair.client.get(), on_lost, &lost) == 0);
  queue_calls_behind_stage_one(pair.back.get(), pair.stages);
  pair.stages.pass(1);
  REQUIRE(pair.stages.reach(2));
  pair.probe.reset();
  pair.stages.pass(2);
  lost.get_future().wait();
  CHECK(probe_state().noted == 0);
}

}  // namespace rpcrdma::test
