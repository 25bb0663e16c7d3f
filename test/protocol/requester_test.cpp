// Our client against a server that does as each test says.
#include "support/catch.hpp"
#include "support/raw_peer.hpp"

namespace rpcrdma::test {
namespace {

using wire::Procedure;
constexpr Time soon{std::chrono::seconds(1)};

Outcome wait(Bench& bench, const Outcome& outcome) {
  bench.wiring.until([&outcome] { return outcome.times_finished != 0; });
  return outcome;
}

void grant(Bench& bench, std::uint32_t credits) {
  const Outcome& first = bench.ours.call(null_call(999));
  bench.next();
  bench.peer.send(header_for(999, Procedure::msg, credits), rpc_reply(999));
  REQUIRE(wait(bench, first).reply == rpc_reply(999));
}

/// Asks for `size` bytes, and sends none.
Buffer read_call(std::uint32_t xid, std::uint32_t size) {
  return rpc_call(xid, described_program, 1, echo_one, words({size, 0}));
}

}  // namespace

TEST_CASE("a call offers only what its reply may need", "[fabric]") {
  Bench bench(Role::client, "credits=32");
  SECTION("nothing for procedure 0") {
    bench.ours.call(null_call(1));
    CHECK(bench.next().bytes == join({words({1, 1, 33, 0, 0, 0, 0}), null_call(1)}));
  }
  SECTION("a Reply chunk of reply_size without a binding") {
    bench.ours.call(rpc_call(1, unbound_program, 1, 1));
    CHECK(wire::size_of(bench.next().header.reply_chunk) == mib + 8 * kib);
  }
  SECTION("a Read chunk and a Write chunk without padding, and no Reply chunk") {
    const Outcome& outcome = bench.ours.call(echo_call(1, noise(70'001)));
    const auto call = bench.next();
    REQUIRE(call.header.read_list.size() == 1);
    CHECK(call.header.read_list[0].position == 48);
    CHECK(call.header.read_list[0].target.length == Length{70'001});
    CHECK(wire::size_of(call.header.write_list.at(0)) == 70'001);
    CHECK_FALSE(call.header.has_reply_chunk);
    CHECK(std::ranges::equal(call.payload, Bytes(outcome.message).first(48)));
    CHECK((!bench.wiring.network || bench.wiring.network->exposed() == 2 * 70'001UL));
  }
}

TEST_CASE("calls keep within the latest grant, and within one at first", "[fabric]") {
  Bench bench(Role::client, "credits=6,probe_interval=0");
  for (std::uint32_t xid = 0; xid < 20; ++xid) {
    bench.ours.call(null_call(xid));
  }
  std::uint32_t answered = 0;
  const auto in_flight_becomes = [&](std::size_t count) {
    bench.wiring.until([&] { return bench.peer.inbox.size() - answered >= count; });
    bench.wiring.settle();
    CHECK(bench.peer.inbox.size() - answered == count);
  };
  in_flight_becomes(1);
  for (const auto& [credits, in_flight] :
       {std::pair{0U, 1U}, {4, 4}, {2, 3}, {2, 2}, {2, 2}, {UINT32_MAX, 6}}) {
    bench.peer.send(header_for(answered, Procedure::msg, credits), rpc_reply(answered));
    wait(bench, bench.ours.outcomes[answered++]);
    in_flight_becomes(in_flight);
  }
}

TEST_CASE("a reply with a bad header is dropped in silence", "[fabric]") {
  Bench bench(Role::client);
  const Outcome& outcome = bench.ours.call(null_call(7));
  bench.next();
  const Buffer reply = rpc_reply(7, words({0xbad}));
  std::uint64_t dropped = 0;
  for (const Buffer& message : {
           words({7, 1, 9, 0, 0, 0}),
           join({words({7, 2, 9, 0, 0, 0, 0}), reply}),
           join({words({7, 1, 9, 2, 0, 0, 0, 0, 0}), reply}),
           words({7, 1, 9, 3, 0, 0, 0}),
           words({7, 1, 9, 1, 0, 0, 0}),
           words({7, 1, 9, 4, 3}),
           words({7, 1, 9, 4, 1, 1}),
           words({7, 1, 9, 0, 0, 0, 0, 7}),
           join({words({7, 1, 9, 0, 1, 24, 9, 4, 0, 0, 0, 0, 0}), reply}),
           join({words({7, 1, 9, 0, 0, 0, 0}), rpc_reply(8)}),
           join({words({8, 1, 9, 0, 0, 0, 0}), rpc_reply(8)}),
       }) {
    bench.peer.send(message);
    ++dropped;
    bench.wiring.until([&] {
      return bench.ours.counters().dropped_malformed + bench.ours.counters().dropped_unknown_xid ==
             dropped;
    });
  }
  CHECK(bench.ours.connection.credits().window() == 1);
  bench.peer.send(header_for(7), rpc_reply(7));
  CHECK(wait(bench, outcome).reply == rpc_reply(7));
  CHECK(bench.peer.inbox.empty());
}

TEST_CASE("RDMA_ERROR ends its call and no other", "[fabric]") {
  Bench bench(Role::client);
  grant(bench, 8);
  const Outcome& first = bench.ours.call(read_call(1, 50'000));
  const Outcome& second = bench.ours.call(null_call(2));
  const Outcome& third = bench.ours.call(null_call(3));
  bench.wiring.until([&] { return bench.peer.inbox.size() == 3; });
  bench.peer.send(words({1, 1, 8, 4, 2}));
  bench.peer.send(words({2, 1, 8, 4, 1, 2, 3}));
  bench.peer.send(header_for(3), rpc_reply(3));
  CHECK(wait(bench, first).error.code == Errc::err_chunk);
  CHECK(wait(bench, second).error.code == Errc::err_vers);
  CHECK_SAYS(second.error.text, "2 to 3");
  CHECK(wait(bench, third).reply == rpc_reply(3));
}

TEST_CASE("a reply has to match the chunk that was offered", "[fabric]") {
  Bench bench(Role::client);
  const Outcome& outcome = bench.ours.call(read_call(1, 50'000));
  wire::Header header = bench.next().header;
  Segment& echoed = header.write_list.at(0).at(0);
  const Buffer data = noise(101);
  bench.peer.write(echoed, data);
  echoed.length = Length{101};
  Buffer payload = rpc_reply(1, words({101}));
  bool valid = false;

  SECTION("as it should") {
    valid = true;
  }
  SECTION("with the padding counted") {
    echoed.length = Length{104};
    valid = true;
  }
  SECTION("longer than the offer") {
    echoed.length = Length{50'004};
    payload = rpc_reply(1, words({50'004}));
  }
  SECTION("shorter than the result") {
    echoed.length = Length{100};
  }
  SECTION("under another handle") {
    echoed.handle = Handle{raw(echoed.handle) + 1};
  }
  SECTION("with one more chunk") {
    header.write_list.emplace_back();
  }
  SECTION("with a Reply chunk") {
    header.has_reply_chunk = true;
  }
  SECTION("with the result inline instead") {
    echoed.length = Length{0};
    payload = rpc_reply(1, opaque(data));
  }
  SECTION("with data for a call that failed") {
    payload = words({1, 1, 0, 0, 0, 5});
  }

  bench.peer.send(header, payload);
  CHECK(wait(bench, outcome).error.code == (valid ? Errc{} : Errc::bad_reply));
  CHECK(outcome.reply == (valid ? rpc_reply(1, opaque(data)) : Buffer()));
  CHECK((!bench.wiring.network || bench.wiring.network->exposed() == 0));
  grant(bench, 1);
}

TEST_CASE("a short reply may come inline or in the Reply chunk", "[fabric]") {
  Bench bench(Role::client);
  const Outcome& outcome = bench.ours.call(rpc_call(1, unbound_program, 1, 1));
  wire::Header header = bench.next().header;
  const Buffer reply = rpc_reply(1, words({42}));
  SECTION("inline, with the chunk left out") {
    bench.peer.send(header_for(1), reply);
  }
  SECTION("in the chunk, as Linux's server sends it") {
    bench.peer.write(header.reply_chunk.at(0), reply);
    header.reply_chunk[0].length = to_length(reply.size());
    header.procedure = Procedure::nomsg;
    bench.peer.send(header);
  }
  CHECK(wait(bench, outcome).reply == reply);
}

TEST_CASE("the peer cannot write once the call is over", "[fabric]") {
  Bench bench(Role::client, "bounce=off");
  Buffer result(100'000);
  const Outcome& outcome =
      bench.ours.call(read_call(1, 100'000), {.result = result, .deadline = soon});
  const Segment offered = bench.next().header.write_list.at(0).at(0);
  bench.wiring.settle();
  bool is_redirected = bench.ours.endpoint()->properties().moves_windows;
  SECTION("after its reply") {
    is_redirected = false;
    bench.peer.send(header_for(1), rpc_reply(1, words({0})));
    CHECK_FALSE(wait(bench, outcome).error);
  }
  SECTION("after a timeout") {
    bench.ours.calls.expire(soon);
    CHECK(wait(bench, outcome).error.code == Errc::timed_out);
  }
  SECTION("after it was cancelled") {
    bench.ours.calls.cancel(*outcome.call);
    CHECK(wait(bench, outcome).error.code == Errc::cancelled);
  }
  bench.peer.write(offered, noise(1000));
  bench.peer.send(header_for(1), rpc_reply(1, words({0})));
  bench.wiring.until([&] { return bench.peer.closed || bench.ours.counters().dropped_late == 1; });
  CHECK(bench.peer.closed != is_redirected);
  CHECK(result == Buffer(100'000));
  CHECK(outcome.times_finished == 1);
}

TEST_CASE("a late reply into pool memory harms nobody", "[fabric]") {
  Pair pair;
  REQUIRE(pair.echoes(null_call(1)));
  pair.server.hold = true;
  Outcome& late = pair.client.call(echo_call(2, noise(3900)), {.deadline = soon});
  pair.wiring.until([&] { return !pair.server.held.empty(); });
  pair.client.calls.expire(soon);
  CHECK(pair.wait(late).error.code == Errc::timed_out);

  pair.server.hold = false;
  pair.server.answer(*pair.server.held.front());
  CHECK(pair.echoes(echo_call(3, noise(3900))));
  CHECK(pair.client.counters().dropped_late == 1);
  CHECK(late.times_finished == 1);
  CHECK(pair.is_sound());
}

TEST_CASE("when abandoned calls hold every credit, the connection is given up", "[fabric]") {
  Bench bench(Role::client);
  bench.ours.call(null_call(1), {.deadline = soon});
  bench.next();
  bench.ours.calls.expire(soon);
  const Outcome& next = bench.ours.call(null_call(2));
  bench.wiring.until([&] { return bench.peer.closed; });
  CHECK(next.times_finished == 0);
}

TEST_CASE("after a reconnect, only what is safe is sent again", "[fabric]") {
  const auto [policy, resent] = GENERATE(table<std::string, std::vector<std::uint32_t>>(
      {{"auto", {1, 3}}, {"on", {1, 2, 3}}, {"off", {3}}}));
  Pair pair("credits=2,retransmit=" + policy);
  REQUIRE(pair.echoes(null_call(0)));
  pair.server.hold = true;
  pair.client.call(echo_call(1, noise(3000)));
  pair.client.call(echo_call(2, noise(3000), unbound_program));
  pair.client.call(echo_call(3, noise(3000), unbound_program));
  pair.wiring.until([&] { return pair.server.held.size() == 2; });
  pair.server.connection.fail(Error(Errc::cancelled));
  pair.wiring.until([&] { return static_cast<bool>(pair.client.ended); });

  Stack lesser(Role::server, "private_data=off");
  pair.wiring.connect(pair.client, lesser);
  for (std::uint32_t xid = 1; xid <= 3; ++xid) {
    const Outcome& outcome = pair.wait(pair.client.outcomes[xid]);
    const bool ran = std::ranges::count(resent, xid) != 0;
    CHECK(outcome.error.code == (ran ? Errc{} : Errc::connection_lost));
    CHECK(outcome.reply == (ran ? echo_of(outcome.message) : Buffer()));
  }
  CHECK(lesser.served == resent);
}

TEST_CASE("a reply may not invalidate another call's handle") {
  Bench bench(Role::client, "", hex("f6ab0e18 01 01 03 03"), Wiring(sim::Device{}));
  grant(bench, 2);
  bench.ours.call(read_call(1, 50'000));
  bench.ours.call(read_call(2, 50'000));
  const Handle first = bench.next().header.write_list.at(0).at(0).handle;
  bench.peer.send(header_for(2), rpc_reply(2, words({0})), first);
  bench.wiring.until([&] { return bench.peer.closed; });
  CHECK(bench.ours.ended.code == Errc::protocol_violation);
  CHECK(bench.wiring.network->faults.empty());
}

TEST_CASE("giving up a call whose bind may not have run closes the connection") {
  Bench bench(Role::client, "bounce=off", {}, Wiring(sim::Device{}));
  bench.wiring.network->pace = 0;
  Buffer result(100'000);
  const Outcome& outcome = bench.ours.call(read_call(1, 100'000), {.result = result});
  bench.wiring.settle();
  bench.ours.calls.cancel(*outcome.call);
  bench.wiring.network->pace = SIZE_MAX;
  CHECK(wait(bench, outcome).error.code == Errc::cancelled);
  CHECK(bench.ours.ended.code == Errc::connection_lost);
  CHECK(bench.wiring.network->faults.empty());
}

TEST_CASE("giving up a call whose reply has landed, but not been polled, keeps the connection") {
  Pair pair("bounce=off", "", Wiring(sim::Device{}));
  pair.server.hold = true;
  Buffer result(100'000);
  const Outcome& outcome = pair.client.call(read_call(1, 100'000), {.result = result});
  pair.wiring.settle();
  pair.server.answer(*pair.server.held.front());
  while (pair.server.step() || pair.server.step()) {
  }
  pair.client.calls.cancel(*outcome.call);
  pair.wiring.settle();
  CHECK(pair.client.counters().remote_invalidations == 1);
  CHECK(pair.is_sound());
}

TEST_CASE("giving up a call whose binds have run keeps the connection") {
  Bench bench(Role::client, "bounce=off", {}, Wiring(sim::Device{}));
  const Outcome& outcome = bench.ours.call(echo_call(1, noise(100'000)));
  bench.wiring.settle();
  bench.ours.calls.cancel(*outcome.call);
  bench.wiring.settle();
  CHECK(bench.ours.is_up());
  CHECK(bench.wiring.network->exposed() == 100'000);
}

TEST_CASE("a reply that comes at its deadline has time to revoke, but not for ever") {
  Bench bench(Role::client, "", {}, Wiring(sim::Device{}));
  const Outcome& outcome = bench.ours.call(read_call(1, 50'000), {.deadline = soon});
  bench.next();
  bench.peer.send(header_for(1), rpc_reply(1, words({0})));
  bench.peer.step();
  bench.wiring.network->pace = 0;
  bench.wiring.settle();
  bench.ours.calls.expire(soon);
  bench.wiring.settle();
  REQUIRE(bench.ours.is_up());
  CHECK(outcome.times_finished == 0);

  const bool stuck = GENERATE(false, true);
  bench.wiring.network->pace = stuck ? 0 : SIZE_MAX;
  bench.wiring.settle();
  bench.ours.calls.expire(soon + std::chrono::seconds(10));
  CHECK(wait(bench, outcome).reply == rpc_reply(1, words({0})));
  CHECK(bench.ours.is_up() != stuck);
  CHECK(bench.wiring.network->faults.empty());
}

TEST_CASE("what is no RPC call is refused at once") {
  Stack client(Role::client, "");
  CHECK(client.call(rpc_reply(1, noise(40))).error.code == Errc::invalid_argument);
  CHECK(client.call(Buffer()).error.code == Errc::invalid_argument);
  CHECK(client.call(join({null_call(1), Buffer(1)})).error.code == Errc::invalid_argument);
  CHECK_FALSE(client.in_use());
}

}  // namespace rpcrdma::test
