// Devices with little to give, and little locked memory.
#include "support/catch.hpp"
#include "support/stack.hpp"

namespace rpcrdma::test {

TEST_CASE("calls queue for locked memory, and one that can never fit fails at once") {
  const bool windows = GENERATE(true, false);
  Pair pair(
      "", "",
      Wiring(sim::Device{.windows = windows, .exposes_sinks = !windows, .lock_limit = 4 * mib}));
  pair.server.copy_replies = GENERATE(true, false);
  for (std::uint32_t xid = 0; xid < 16; ++xid) {
    pair.client.call(echo_call(xid, noise(mib, xid)));
  }
  Outcome& hopeless = pair.client.call(echo_call(16, noise(2 * mib)));
  Outcome& after = pair.client.call(echo_call(17, noise(mib)));

  for (std::size_t i = 0; i < 16; ++i) {
    Outcome& outcome = pair.wait(pair.client.outcomes[i]);
    REQUIRE((outcome.reply == echo_of(outcome.message)));
  }
  CHECK(pair.wait(hopeless).error.code == Errc::locked_memory);
  CHECK_SAYS(hopeless.error.text, "RLIMIT_MEMLOCK is 4096 KiB");
  CHECK_SAYS(hopeless.error.text, "ulimit -l");
  CHECK((pair.wait(after).reply == echo_of(after.message)));
  CHECK(pair.client.counters().memory_waits > 0);
  CHECK(pair.is_sound());
}

TEST_CASE("a connection takes the locked memory that an idle one only keeps") {
  Pair pair("", "", Wiring(sim::Device{.lock_limit = 4 * mib}));
  REQUIRE(pair.echoes(echo_call(1, noise(8), unbound_program), {.max_reply = 3 * mib}));
  REQUIRE(pair.wiring.network->locked[0] > 3 * mib);

  Stack server(Role::server, "");
  protocol::CallQueue calls(Options::parse(""), pair.client.environment.catalog);
  protocol::Connection other(Role::client, Options::parse(""), pair.client.environment, calls);
  auto [near, far] = pair.wiring.network->connect(pair.client.config(), server.config());
  other.attach(std::move(near));
  server.attach(std::move(far));
  const Buffer message = echo_call(2, noise(8), unbound_program);
  protocol::Call& call = calls.draft();
  call.message = Gather(message);
  calls.submit(call);
  other.requester().lend(call);
  for (int step = 0; step < 20; ++step) {
    other.poll();
    other.flush();
    server.step();
  }
  CHECK(calls.take_finished() == &call);
  CHECK(call.reply.size() == echo_of(message).size());
}

TEST_CASE("when abandoned calls hold the locked memory, the connection is given up") {
  Pair pair("extensions=off", "", Wiring(sim::Device{.lock_limit = 2 * mib}));
  REQUIRE(pair.echoes(null_call(1)));
  pair.server.hold = true;
  const Outcome& abandoned = pair.client.call(echo_call(2, {}, unbound_program));
  pair.wiring.settle();
  pair.client.calls.cancel(*abandoned.call);
  pair.client.call(echo_call(3, {}, unbound_program));
  pair.wiring.settle();
  CHECK(pair.client.ended.code == Errc::connection_lost);
}

TEST_CASE("at a limit on bulk memory calls wait their turn, and grants shrink", "[fabric]") {
  const std::string limit = GENERATE("connection_memory=1M", "process_memory=2M");
  const bool at_server = GENERATE(true, false);
  Pair pair(at_server ? "" : limit, at_server ? limit : "");
  REQUIRE(pair.echoes(null_call(100)));
  pair.server.hold = true;
  for (std::uint32_t xid = 0; xid < 12; ++xid) {
    // The last is over the limit by itself, and goes alone.
    pair.client.call(echo_call(xid, noise(xid == 11 ? 1100 * kib : 150 * kib, xid)));
  }
  std::uint32_t least_window = UINT32_MAX;
  for (std::uint32_t xid = 0; xid < 12; ++xid) {
    const std::size_t admitted = xid == 11 ? 1 : std::min(3U, 11 - xid);
    pair.wiring.until([&] { return pair.server.held.size() >= admitted; });
    pair.wiring.settle();
    REQUIRE(pair.server.held.size() == admitted);
    REQUIRE(pair.server.held.front()->rpc.xid == Xid{xid});
    pair.server.answer(*pair.server.held.front());
    pair.server.held.pop_front();
    const Outcome& outcome = pair.wait(pair.client.outcomes[xid + 1]);
    REQUIRE((outcome.reply == echo_of(outcome.message)));
    least_window = std::min(least_window, pair.client.connection.credits().window());
  }
  CHECK((at_server ? pair.server : pair.client).counters().memory_waits > 0);
  CHECK((least_window <= 3) == at_server);
  pair.server.hold = false;
  CHECK(pair.echoes(null_call(101)));
  CHECK(pair.client.connection.credits().window() == 63);
}

TEST_CASE("a call starts in the flush in which a reply gives back the memory that it waits for") {
  Pair pair("extensions=off", "connection_memory=64K");
  REQUIRE(pair.echoes(null_call(1)));
  pair.server.hold = true;
  pair.client.call(echo_call(2, noise(20 * kib)));
  pair.client.call(echo_call(3, {}, unbound_program));
  pair.wiring.settle();
  REQUIRE(pair.server.held.size() == 1);

  // It leaves the Write chunk unused, so no completion follows.
  const Buffer empty = echo_of(echo_call(2, {}));
  protocol::Responder& responder = pair.server.connection.responder();
  responder.reply(*pair.server.held.front(), Gather(empty), nullptr, protocol::Lent::no);
  pair.server.connection.flush();
  CHECK(responder.has_news());
}

TEST_CASE("hoarders leave others half the process's memory, and a big call is not overtaken") {
  const Options options = Options::parse("process_memory=1000K");
  memory::Budget budget(SIZE_MAX);
  using memory::Quota;
  Quota hoarder(Quota::Side::responder, budget, options);
  Quota small(Quota::Side::responder, budget, options);
  Quota big(Quota::Side::responder, budget, options);
  Quota client(Quota::Side::requester, budget, options);
  std::array<Quota::Claim, 5> claims;
  CHECK(hoarder.claim(500 * kib, claims[0]));
  CHECK_FALSE(hoarder.claim(kib, claims[1]));
  CHECK(small.claim(200 * kib, claims[2]));
  CHECK_FALSE(big.claim(400 * kib, claims[3]));
  big.waiter.update(true, nullptr);
  claims[2].shrink(0);
  CHECK_FALSE(small.claim(200 * kib, claims[2]));
  CHECK(big.claim(400 * kib, claims[3]));
  // A server in this process may be waiting for a client in it.
  CHECK(client.claim(400 * kib, claims[4]));
}

TEST_CASE("a server that is short of memory grants less") {
  Pair pair("credits=200", "credits=200", Wiring(sim::Device{.lock_limit = 200 * kib}));
  for (std::uint32_t xid = 0; xid < 500; ++xid) {
    pair.client.call(null_call(xid));
  }
  CHECK(pair.wait(pair.client.outcomes.back()).reply == rpc_reply(499));
  CHECK(pair.client.connection.credits().window() <= 32);
  CHECK(pair.is_sound());
}

TEST_CASE("grants leave half the locked memory for chunks") {
  Pair pair("credits=1000", "credits=1000", Wiring(sim::Device{.lock_limit = 3 * mib}));
  for (std::uint32_t xid = 0; xid < 1000; ++xid) {
    pair.client.call(null_call(xid));
  }
  CHECK(pair.wait(pair.client.outcomes.back()).reply == rpc_reply(999));
  CHECK(pair.client.connection.credits().window() > 250);
  CHECK(pair.echoes(echo_call(1000, noise(700 * kib))));
}

TEST_CASE("a call that is given up before it leaves gives back the last send buffer") {
  const std::uint32_t earlier = GENERATE(range(1U, 33U));
  CAPTURE(earlier);
  // The pool of send buffers cannot grow.
  Pair pair("", "credits=1", Wiring(sim::Device{.lock_limit = 340 * kib}));
  for (std::uint32_t xid = 0; xid < earlier; ++xid) {
    REQUIRE(pair.echoes(null_call(xid)));
  }
  const Outcome& given_up = pair.client.call(null_call(100));
  pair.client.connection.requester().transmit();
  pair.client.calls.cancel(*given_up.call);
  CHECK(pair.echoes(null_call(101)));
  CHECK(pair.server.served.size() == earlier + 1);
}

TEST_CASE("without room for its pools, a connection names the limit") {
  Wiring wiring(sim::Device{.lock_limit = 64 * kib});
  Stack client(Role::client, "", 64 * kib);
  Stack server(Role::server, "");
  wiring.begin(client, server);
  wiring.until([&] { return static_cast<bool>(client.ended); });
  CHECK(client.ended.code == Errc::locked_memory);
  CHECK_SAYS(client.ended.text, "RLIMIT_MEMLOCK is 64 KiB");
}

TEST_CASE("credits and transfers shrink to fit a small device") {
  Pair pair("credits=500", "credits=500",
            Wiring(sim::Device{.max_receive_depth = 64, .max_reads = 1, .max_transfer = 1000}));
  for (std::uint32_t xid = 0; xid < 100; ++xid) {
    pair.client.call(echo_call(xid, noise(100'001, xid)));
  }
  for (Outcome& outcome : pair.client.outcomes) {
    REQUIRE((pair.wait(outcome).reply == echo_of(outcome.message)));
  }
  CHECK(pair.client.connection.credits().window() == 47);
  CHECK(pair.is_sound());
}

TEST_CASE("a server that may not read answers Read chunks with ERR_CHUNK") {
  Pair pair("", "", Wiring(sim::Device{.max_reads = 0}));
  CHECK(pair.wait(pair.client.call(echo_call(1, noise(6000)))).error.code == Errc::err_chunk);
  CHECK(pair.echoes(null_call(2)));
}

TEST_CASE("memory that cannot be registered is bounced") {
  const Buffer data = noise(200'000);
  const Buffer call = echo_call(1, data);
  Pair pair("bounce=off", "", Wiring(sim::Device{.unregistrable = call}));
  Buffer result(data.size());
  CHECK(pair.echoes(call, {.result = result}));
  CHECK((result == data));
  CHECK(pair.client.counters().bounced_unregistrable_bytes >= data.size());
}

TEST_CASE("with windows, pooled and announced memory is registered only once") {
  Pair pair("", "", Wiring(sim::Device{}));
  Buffer call = echo_call(1, noise(200'000));
  pair.client.environment.announced.add(call);
  REQUIRE(pair.echoes(call));
  REQUIRE(pair.echoes(call));
  const auto before = pair.client.counters().registrations + pair.server.counters().registrations;
  for (int i = 0; i < 100; ++i) {
    REQUIRE(pair.echoes(call));
  }
  CHECK(pair.client.counters().registrations + pair.server.counters().registrations == before);
}

TEST_CASE("idle bulk memory is given back") {
  Pair pair("", "", Wiring(sim::Device{}));
  REQUIRE(pair.echoes(echo_call(1, noise(mib))));
  pair.wiring.settle();
  REQUIRE(pair.wiring.network->locked[1] > mib);
  protocol::Connection& server = pair.server.connection;
  server.keep_time(server.next_due({}));
  CHECK(server.counters().pool_bytes > mib);
  server.keep_time(server.next_due({}));
  CHECK(server.counters().pool_bytes == 0);
  CHECK(server.next_due({}) == never);
  CHECK(pair.wiring.network->locked[1] <= 512 * kib);
}

}  // namespace rpcrdma::test
