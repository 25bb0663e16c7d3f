// On TCP a reply has left when svc_sendreply() returns. Ours may need its client's help.
#include "base/doorbell.hpp"
#include "support/rig.hpp"
#include "tirpc/probe_fixture.hpp"

namespace rpcrdma::test {
namespace {

void send_long_reply(SVCXPRT* xprt, unsigned size) {
  const Buffer data(size);
  blob result = blob_of(data);
  svc_sendreply(xprt, xdr_proc(xdr_blob), &result);
}

bool gets_long_reply(CLIENT* client, unsigned size) {
  blob result{};
  const bool fine = clnt_call(client, PROBE_RUN, xdr_proc(xdr_u_int), &size, xdr_proc(xdr_blob),
                              &result, patience) == RPC_SUCCESS &&
                    result.blob_len == size;
  clnt_freeres(client, xdr_proc(xdr_blob), &result);
  return fine;
}

}  // namespace

TEST_CASE("a reply that was kept for its size arrives while its routine goes on", "[fabric]") {
  std::atomic<unsigned> started = 0;
  std::atomic<unsigned> received = 0;
  std::atomic<unsigned> ended = 0;
  const Probe probe({.routine = [&](unsigned size, SVCXPRT* xprt) {
    const unsigned round = ++started;
    send_long_reply(xprt, size);
    const Time limit = std::chrono::steady_clock::now() + std::chrono::seconds(2);
    eventually([&] { return received == round || std::chrono::steady_clock::now() > limit; });
    return ++ended;
  }});
  // The server waits only briefly, so a client that was held up gets further tries.
  bool was_in_time = false;
  for (unsigned round = 1; round <= 5 && !was_in_time; ++round) {
    const ClientHandle client = probe.connect();
    REQUIRE(gets_long_reply(client.get(), 100'000));
    was_in_time = ended < round;
    received = round;
    CHECK(counters_of(client.get()).at("kept_replies") == 1);
  }
  CHECK(was_in_time);
}

TEST_CASE("clients that offer no room for their replies seldom hold the server up") {
  constexpr unsigned calls = 20;
  const unsigned clients = GENERATE(1U, 20U);
  std::atomic<unsigned> ended = 0;
  std::atomic<unsigned> waits = 0;
  const Probe probe({.options = "drain_timeout=0", .routine = [&](unsigned size, SVCXPRT* xprt) {
                       const Time start = std::chrono::steady_clock::now();
                       send_long_reply(xprt, size);
                       const Duration taken = std::chrono::steady_clock::now() - start;
                       waits += taken >= std::chrono::milliseconds(250) ? 1 : 0;
                       return ++ended;
                     }});
  Rig rig;
  rig.address = Address(rpcrdma_clnt_info(probe.connect().get())->peer).to_string();
  std::vector<rpcrdma_connection*> connections(clients);
  for (rpcrdma_connection*& connection : connections) {
    connection = rig.connect();
    rig.wait(rig.call(connection, rpc_call(calls, PROBE, PROBE_V2, 0)));
  }
  for (std::uint32_t xid = 0; xid < calls; ++xid) {
    rig.call(connections[xid % clients],
             rpc_call(xid, PROBE, PROBE_V2, PROBE_RUN, words({100'000})));
  }
  ops().flush(rig.loop);
  REQUIRE(eventually([&] { return ended == calls; }));
  // The scheduler may hold up a few more.
  CHECK((waits >= 1 && waits < calls / 2));
}

TEST_CASE("exit waits for a long reply") {
  const char* options = GENERATE("", "extensions=off,reply_size=17M");
  SVCXPRT* listener = rpcrdma_svc_create("127.0.0.1:0", nullptr);
  REQUIRE(listener != nullptr);
  REQUIRE(rpcrdma_svc_reg(listener, PROBE, PROBE_V2, probe_2) == 0);
  const std::string address = endpoint("127.0.0.1", listener->xp_port);
  REQUIRE(std::fflush(nullptr) == 0);
  const Child server([] {
    probe_state().routine = [](unsigned size, SVCXPRT* xprt) -> unsigned {
      send_long_reply(xprt, size);
      std::exit(0);  // NOLINT(concurrency-mt-unsafe)
    };
    return svc_run(), false;
  });
  svc_destroy(listener);
  const ClientHandle client(rpcrdma_clnt_create(address.c_str(), PROBE, PROBE_V2, options));
  REQUIRE(client);
  CHECK(gets_long_reply(client.get(), 16 * mib));
}

TEST_CASE("exit from inside the library, as in a signal handler, does not wait for itself") {
  SVCXPRT* listener = rpcrdma_svc_create("127.0.0.1:0", nullptr);
  REQUIRE(listener != nullptr);
  REQUIRE(rpcrdma_svc_reg(listener, PROBE, PROBE_V2, probe_2) == 0);
  Rig rig;
  rig.address = endpoint("127.0.0.1", listener->xp_port);
  REQUIRE(std::fflush(nullptr) == 0);
  const Doorbell has_replied;
  Child server([&has_replied] {
    ::alarm(patience.tv_sec);
    probe_state().routine = [&has_replied](unsigned size, SVCXPRT* xprt) {
      send_long_reply(xprt, size);
      // NOLINTNEXTLINE(concurrency-mt-unsafe)
      rpcrdma_set_log(LOG_INFO, [](void*, int, const char*) { std::exit(0); }, nullptr);
      has_replied.ring();
      return 0U;
    };
    return svc_run(), false;
  });
  svc_destroy(listener);
  rpcrdma_connection* connection = rig.connect();
  rig.wait(rig.call(connection, rpc_call(1, PROBE, PROBE_V2, 0)));
  rig.call(connection, rpc_call(2, PROBE, PROBE_V2, PROBE_RUN, words({100'000})));
  ops().flush(rig.loop);
  pollfd ring{has_replied.get(), POLLIN, 0};
  REQUIRE(::poll(&ring, 1, 60'000) == 1);
  // The server logs this connection.
  const ClientHandle second(rpcrdma_clnt_create(rig.address.c_str(), PROBE, PROBE_V2, nullptr));
  CHECK(server.succeeds());
}

}  // namespace rpcrdma::test
