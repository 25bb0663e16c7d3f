// RFC 8167: the server's requester and the client's responder.
#include "err_chunk.hpp"
#include "support/catch.hpp"
#include "support/raw_peer.hpp"

namespace rpcrdma::test {
namespace {

using wire::Procedure;

Buffer callback(std::uint32_t xid, std::size_t size = 8) {
  return echo_call(xid, noise(size, xid), unbound_program);
}

/// A server calls back only a client that it has heard from.
void greet(Bench& bench) {
  bench.peer.send(header_for(999), null_call(999));
  REQUIRE(bench.next().payload == rpc_reply(999));
}

}  // namespace

TEST_CASE("callbacks complete while every forward credit is in use, under the same XIDs",
          "[fabric]") {
  Pair pair("credits=8");
  REQUIRE(pair.echoes(null_call(100)));
  pair.server.hold = true;
  for (std::uint32_t xid = 0; xid < 10; ++xid) {
    pair.client.call(echo_call(xid, noise(6000, xid)));
  }
  pair.wiring.until([&] { return pair.server.held.size() == 8; });

  for (std::uint32_t xid = 0; xid < 100; ++xid) {
    pair.server.call(callback(xid, 3000));
  }
  for (Outcome& outcome : pair.server.outcomes) {
    REQUIRE(pair.wait(outcome).reply == echo_of(outcome.message));
  }
  CHECK(pair.server.connection.credits().window() == 16);
  CHECK(pair.client.connection.credits().window() == 8);
  CHECK(pair.client.counters().replies_received == 1);

  pair.server.hold = false;
  for (protocol::Request* request : pair.server.held) {
    pair.server.answer(*request);
  }
  for (std::size_t i = 1; i <= 10; ++i) {
    REQUIRE(pair.wait(pair.client.outcomes[i]).reply == echo_of(pair.client.outcomes[i].message));
  }
  CHECK(pair.is_sound());
}

TEST_CASE("1,000 callbacks to a silent client time out in bounded memory", "[fabric]") {
  Bench bench(Role::server);
  greet(bench);
  protocol::CallQueue& calls = bench.ours.calls;
  const Counters before = bench.ours.counters();
  for (std::uint32_t xid = 0; xid < 1000; ++xid) {
    const Time deadline{std::chrono::seconds(xid)};
    const Outcome& outcome = bench.ours.call(callback(xid), {.deadline = deadline});
    bench.ours.step();
    calls.expire(deadline);
    bench.ours.step();
    REQUIRE(outcome.error.code == Errc::timed_out);
    REQUIRE(outcome.times_finished == 1);
    REQUIRE(calls.held() == 1);
  }
  CHECK(bench.ours.counters().receive_buffer_gets - before.receive_buffer_gets <= 16);
  CHECK(bench.next().header.xid == Xid{0});
  greet(bench);
}

TEST_CASE("a disconnect fails each waiting callback exactly once", "[fabric]") {
  Pair pair("callback_credits=4");
  REQUIRE(pair.echoes(null_call(100)));
  pair.wait(pair.server.call(null_call(100)));
  pair.client.hold = true;
  for (std::uint32_t xid = 0; xid < 10; ++xid) {
    pair.server.call(null_call(xid));
  }
  pair.wiring.until([&] { return pair.client.held.size() == 4; });
  pair.client.connection.fail(Error(Errc::cancelled));
  pair.wait(pair.server.outcomes.back());
  pair.wiring.settle();
  for (std::size_t i = 1; i <= 10; ++i) {
    CHECK(pair.server.outcomes[i].times_finished == 1);
    CHECK(pair.server.outcomes[i].error.code == Errc::connection_lost);
  }
}

TEST_CASE("a callback that does not fit inline is refused, and its reply too", "[fabric]") {
  Pair pair;
  REQUIRE(pair.echoes(null_call(100)));
  const std::size_t largest = 5120 - 28 - 48;
  CHECK_FALSE(pair.wait(pair.server.call(callback(1, largest))).error);
  const Error error = pair.wait(pair.server.call(callback(2, largest + 1))).error;
  CHECK(error.code == Errc::too_big);
  CHECK_SAYS(error.text, "`inline`");

  pair.client.hold = true;
  Outcome& outcome = pair.server.call(callback(3));
  pair.wiring.until([&] { return !pair.client.held.empty(); });
  CHECK(pair.client.connection.responder().reply(*pair.client.held[0],
                                                 Gather(rpc_reply(3, noise(5120))), nullptr,
                                                 protocol::Lent::no) == Errc::too_big);
  CHECK(pair.wait(outcome).error.code == Errc::err_chunk);
}

TEST_CASE("a server takes the grant from a callback's reply", "[fabric]") {
  Bench bench(Role::server, "callback_credits=4");
  greet(bench);
  for (std::uint32_t xid = 0; xid < 10; ++xid) {
    bench.ours.call(null_call(xid));
  }
  CHECK(bench.next().bytes == join({words({0, 1, 4, 0, 0, 0, 0}), null_call(0)}));
  bench.peer.send(header_for(0, Procedure::msg, 0), rpc_reply(0));
  CHECK(bench.next().header.xid == Xid{1});
  CHECK(bench.ours.connection.credits().window() == 1);
  bench.peer.send(header_for(1, Procedure::msg, UINT32_MAX), rpc_reply(1));
  bench.wiring.until([&] { return bench.peer.inbox.size() == 4; });
  bench.wiring.settle();
  CHECK(bench.peer.inbox.size() == 4);
}

TEST_CASE("a callback's reply that is short, unknown or too big is dropped and counted",
          "[fabric]") {
  Bench bench(Role::server, "credits=1");
  greet(bench);
  // Many more than there are Receives, so each has to be posted again.
  for (std::uint64_t round = 1; round <= 30; ++round) {
    const Outcome& outcome = bench.ours.call(callback(7), {.max_reply = 32});
    bench.next();
    const auto drops = [&](std::uint32_t xid, const Buffer& reply, Counter counter,
                           std::uint64_t count) {
      REQUIRE(outcome.times_finished == 0);
      bench.peer.send(header_for(xid), reply);
      bench.wiring.until([&] { return bench.ours.counters().*counter == count; });
    };
    drops(7, words({7}), &Counters::dropped_malformed, 2 * round - 1);
    drops(7, words({7, 1}), &Counters::dropped_malformed, 2 * round);
    drops(8, rpc_reply(8), &Counters::dropped_unknown_xid, round);
    drops(7, rpc_reply(7, noise(12)), &Counters::dropped_oversize, round);
    REQUIRE(outcome.error.code == Errc::too_big);
  }
  CHECK(bench.peer.inbox.empty());
  const Outcome& outcome = bench.ours.call(callback(7), {.max_reply = 32});
  bench.next();
  bench.peer.send(header_for(7), rpc_reply(7, noise(8)));
  bench.wiring.until([&] { return outcome.times_finished != 0; });
  CHECK(outcome.reply == rpc_reply(7, noise(8)));
}

TEST_CASE("a long call is not taken for the reply to a callback with its XID", "[fabric]") {
  Bench bench(Role::server);
  greet(bench);
  const Outcome& outcome = bench.ours.call(callback(7));
  bench.next();
  wire::Header header = header_for(7, Procedure::nomsg);
  header.read_list.push_back({0, bench.peer.offer(null_call(7))});
  // What follows the header of RDMA_NOMSG means nothing, however much it looks like a reply.
  bench.peer.send(header, rpc_reply(7));
  CHECK(bench.next().payload == rpc_reply(7));
  CHECK(bench.ours.served.back() == 7);
  CHECK(outcome.times_finished == 0);
}

TEST_CASE("a client answers a callback that has chunks with ERR_CHUNK", "[fabric]") {
  Bench bench(Role::client);
  const Outcome& forward = bench.ours.call(null_call(7));
  bench.next();
  wire::Header header = header_for(7);
  SECTION("a Write chunk") {
    header.write_list = {{Segment{Handle{9}, Length{8}, 0}}};
    bench.peer.send(header, null_call(7));
  }
  SECTION("a long call") {
    header.procedure = Procedure::nomsg;
    header.read_list = {{0, Segment{Handle{9}, Length{40}, 0}}};
    bench.peer.send(header);
  }
  CHECK(bench.next().bytes == err_chunk(7));
  CHECK(bench.ours.served.empty());
  CHECK(forward.times_finished == 0);
}

}  // namespace rpcrdma::test
