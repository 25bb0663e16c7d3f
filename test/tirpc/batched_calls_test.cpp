// A client's calls with a zero timeout. test_lifetime.py has those that are left at exit().
#include <future>

#include "tirpc/probe_fixture.hpp"

namespace rpcrdma::test {

TEST_CASE("10,000 batched calls and an ordinary one run in order", "[fabric]") {
  const bool mixed = GENERATE(false, true);
  const Probe probe;
  const ClientHandle client = probe.connect();
  constexpr unsigned count = 10'000;
  const Buffer small(4);
  const Buffer big = noise(100 * kib);
  unsigned accepted = 0;
  for (unsigned number = 0; number < count; ++number) {
    const bool is_big = mixed && (number % (on_device() ? 200 : 7) == 3 || number + 2 == count);
    accepted += post(client.get(), number, is_big ? big : small) == RPC_SUCCESS ? 1 : 0;
  }
  CHECK(accepted == count);
  if (mixed) {
    CHECK(eventually([] { return probe_state().noted == count; }));
  }
  CHECK(noted(client.get()) == count);
  CHECK(counters_of(client.get()).at("errors_received") == 0);
  CHECK(rpcrdma_clnt_info(client.get())->generation == 1);
}

TEST_CASE("destroying a handle flushes its batched calls, whatever they answer", "[fabric]") {
  const Probe probe;
  ClientHandle client = probe.connect();
  for (u_int number = 0; number < 100; ++number) {
    u_int size = number * 100;
    REQUIRE(clnt_call(client.get(), PROBE_READ, xdr_proc(xdr_u_int), &size, nullptr, nullptr,
                      timeval{}) == RPC_SUCCESS);
    REQUIRE(post(client.get(), number) == RPC_SUCCESS);
  }
  client.reset();
  CHECK(probe_state().noted == 100);
}

TEST_CASE("a batched call that is lost fails a later call", "[fabric]") {
  const Probe probe;
  const ClientHandle client = probe.connect();
  REQUIRE(ping(client.get()) == RPC_SUCCESS);
  REQUIRE(post_void(client.get(), PROBE_WAIT) == RPC_SUCCESS);
  REQUIRE(post_void(client.get(), PROBE_HANG_UP) == RPC_SUCCESS);
  REQUIRE(post(client.get(), 0) == RPC_SUCCESS);
  CHECK(eventually([&] { return counters_of(client.get()).at("calls_sent") >= 4; }));
  probe_state().gate_is_open = true;
  CHECK(ping(client.get()) == RPC_CANTSEND);
  CHECK_SAYS(rpcrdma_last_error(), "an earlier call");
  CHECK(noted(client.get()) == 0);
}

TEST_CASE("nothing of a batch runs behind a gap", "[fabric]") {
  const Probe probe;
  const ClientHandle client = probe.connect("credits=2");
  REQUIRE(ping(client.get()) == RPC_SUCCESS);
  REQUIRE(post_void(client.get(), PROBE_WAIT) == RPC_SUCCESS);
  REQUIRE(post_void(client.get(), PROBE_HANG_UP) == RPC_SUCCESS);
  for (int i = 0; i < 10; ++i) {
    REQUIRE(post(client.get(), 0) == RPC_SUCCESS);
  }
  CHECK(eventually([&] { return counters_of(client.get()).at("calls_sent") >= 3; }));
  probe_state().gate_is_open = true;
  CHECK(ping(client.get()) == RPC_CANTSEND);
  CHECK(noted(client.get()) == 0);
}

TEST_CASE("a batched call that the server refuses fails a later call", "[fabric]") {
  const Probe probe({.options = "max_message=16K"});
  const bool on_rdma = GENERATE(false, true);
  const ClientHandle client = on_rdma ? probe.connect() : probe.connect_tcp();
  REQUIRE(post(client.get(), 0, noise(20'000)) == RPC_SUCCESS);
  CHECK(ping(client.get()) == (on_rdma ? RPC_CANTSEND : RPC_SUCCESS));
  CHECK(noted(client.get()) == (on_rdma ? 0 : 1));
}

TEST_CASE("clnt_destroy logs a refused call, and still delivers those behind it") {
  ErrorLog log;
  const Probe probe({.options = "max_message=16K,credits=2"});
  ClientHandle client = probe.connect();
  REQUIRE(post_void(client.get(), PROBE_WAIT) == RPC_SUCCESS);
  REQUIRE(post(client.get(), 0, noise(20'000)) == RPC_SUCCESS);
  for (unsigned number = 0; number < 50; ++number) {
    REQUIRE(post(client.get(), number, {}, 1) == RPC_SUCCESS);
  }
  probe_state().gate_is_open = true;
  client.reset();
  CHECK(probe_state().noted == 50);
  CHECK_SAYS(log.text(), "a call with a zero timeout failed");
}

TEST_CASE("large batched calls to a busy server take bounded memory") {
  const Probe probe;
  const ClientHandle client = probe.connect();
  REQUIRE(post_void(client.get(), PROBE_WAIT) == RPC_SUCCESS);
  constexpr unsigned count = 40;
  std::atomic<unsigned> accepted = 0;
  auto caller = std::async(std::launch::async, [&] {
    const Buffer body(mib);
    while (accepted < count && post(client.get(), accepted, body) == RPC_SUCCESS) {
      ++accepted;
    }
  });
  CHECK(eventually([&] { return accepted >= 8; }));
  CHECK(caller.wait_for(std::chrono::milliseconds(300)) == std::future_status::timeout);
  CHECK(counters_of(client.get()).at("pool_busy_bytes") < 24 * mib);
  probe_state().gate_is_open = true;
  caller.get();
  CHECK(noted(client.get()) == count);
}

TEST_CASE("a batch survives a server that is busy for longer than a probe may take") {
  const Probe probe;
  // More than the server's socket takes in, so that the client sees a closed window.
  const ClientHandle client = probe.connect("probe_interval=50ms,stall_timeout=100ms");
  REQUIRE(ping(client.get()) == RPC_SUCCESS);
  constexpr unsigned count = 200;
  for (unsigned number = 0; number < count; ++number) {
    REQUIRE(post(client.get(), number, noise(3900), number == 0 ? 1500 : 0) == RPC_SUCCESS);
  }
  CHECK(noted(client.get()) == count);
}

}  // namespace rpcrdma::test
