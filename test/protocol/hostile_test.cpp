// Peers that lie, stall or die. What would be bad traffic for a kernel's device is tagged [own]:
// it runs on the simulated and the built-in fabric only.
#include "err_chunk.hpp"
#include "support/catch.hpp"
#include "support/raw_peer.hpp"

namespace rpcrdma::test {
namespace {

using namespace std::chrono_literals;
using wire::Procedure;

/// Lets `span` pass for `end`, tick by tick.
void pass(Wiring& wiring, Stack& end, Time& now, Duration span) {
  wiring.settle();
  for (const Time until = now + span; now < until;) {
    now = std::min({end.connection.next_due(now), end.calls.next_deadline(), until});
    end.calls.expire(now);
    end.connection.keep_time(now);
    wiring.settle();
  }
}

bool is_answered(Bench& bench, std::uint32_t xid) {
  bench.peer.send(header_for(xid), null_call(xid));
  return bench.next().payload == rpc_reply(xid);
}

}  // namespace

TEST_CASE("a dead, foreign or out-of-range key reaches nothing, and ends the connection", "[own]") {
  Bench bench(Role::client, "bounce=off");
  Buffer result(10'000);
  const Buffer data = noise(10'000);
  const auto offer = [&](Bench& to, std::uint32_t xid, MutableBytes into) {
    to.ours.call(echo_call(xid, data), {.result = into});
    const wire::Header header = to.next().header;
    return std::pair{header.read_list.at(0).target, header.write_list.at(0).at(0)};
  };
  const auto dead = offer(bench, 1, result);
  bench.peer.send(header_for(1), rpc_reply(1, words({0})));
  bench.wiring.settle();
  const auto live = offer(bench, 2, result);

  // The same simulated device, where that is what we run on.
  Buffer others_result(10'000);
  Bench other(Role::client, "bounce=off", hex("f6ab0e18 01 00 03 03"),
              bench.wiring.network ? Wiring(bench.wiring.network) : Wiring());
  const auto foreign = offer(other, 1, others_result);

  const std::string kind = GENERATE("dead", "foreign", "out of range", "the other way");
  const std::string operation = GENERATE("Read", "Write", "invalidation");
  CAPTURE(kind, operation);
  auto [source, sink] = kind == "dead" ? dead : live;
  if (kind == "foreign") {
    std::tie(source, sink) = foreign;
  } else if (kind == "out of range") {
    ++source.offset;
    ++sink.offset;
  } else if (kind == "the other way") {
    std::swap(source, sink);
  }

  Bytes stolen;
  if (operation == "Read") {
    stolen = bench.peer.read(source);
  } else if (operation == "Write") {
    bench.peer.write(sink, noise(10'000, 2));
  } else {
    // A live key is out of range for the reply to any other call.
    const std::uint32_t xid = kind == "dead" || kind == "foreign" ? 2 : 3;
    bench.peer.send(header_for(xid), rpc_reply(xid, words({0})), sink.handle);
  }
  bench.wiring.until([&] { return static_cast<bool>(bench.ours.ended); });
  CHECK(std::ranges::count(stolen, std::byte{}) == std::ssize(stolen));
  CHECK((result == Buffer(10'000) && others_result == result));
  CHECK((bench.ours.outcomes.back().message == echo_call(2, data)));

  other.peer.write(foreign.second, data);
  other.wiring.until([&] { return others_result == data; });
}

TEST_CASE("a header that is cut at any word is not served", "[fabric]") {
  Bench bench(Role::server);
  const Buffer whole =
      words({7, 1, 16, 0, 1, 48, 9, 4, 0, 0, 0, 1, 2, 9, 4, 0, 0, 9, 4, 0, 0, 0, 1, 1, 9, 4, 0, 0});
  for (std::size_t size = word_size; size <= whole.size(); size += word_size) {
    CAPTURE(size);
    bench.peer.send(Bytes(whole).first(size));
    if (size >= wire::min_header_size) {
      CHECK(bench.next().bytes == err_chunk(7));
    }
    CHECK(is_answered(bench, 8));
  }
  CHECK(std::ranges::count(bench.ours.served, 7) == 0);
}

TEST_CASE("a list that never ends, or passes a limit, gets ERR_CHUNK and no memory", "[fabric]") {
  const auto repeated = [](std::size_t count, const Buffer& entry) {
    Buffer all;
    for (std::size_t i = 0; i < count; ++i) {
      all = join({all, entry});
    }
    return all;
  };
  const Buffer start = words({7, 1, 16, 0});
  const Buffer call = echo_call(7, noise(100), unbound_program);
  const Buffer segment = words({9, 100'000, 0, 0});
  Buffer five_reads;
  for (std::uint32_t i = 0; i < 5; ++i) {
    five_reads = join({five_reads, words({1, 48 + 8 * i, 9, 4, 0, 0})});
  }
  const auto [options, message, over_limit] = GENERATE_REF(table<std::string, Buffer, unsigned>({
      {"", join({start, repeated(170, words({1, 40, 9, 4, 0, 0}))}), 0},
      {"max_chunks=4096", join({start, words({0}), repeated(509, words({1, 0}))}), 0},
      {"", join({start, words({0}), repeated(17, words({1, 0})), words({0, 0}), call}), 1},
      {"max_chunks=4", join({start, five_reads, words({0, 0, 0}), call}), 1},
      {"max_segments=16",
       join({start, repeated(17, words({1, 48, 9, 4, 0, 0})), words({0, 0, 0}), call}), 1},
      {"max_segments=16",
       join({start, words({0, 1, 9}), repeated(9, segment), words({0, 1, 8}), repeated(8, segment),
             call}),
       1},
      {"", join({start, words({1, 48, 9, 256 << 20, 0, 0, 0, 0, 0}), call}), 1},
  }));
  Bench bench(Role::server, options);
  bench.peer.send(message);
  CHECK(bench.next().bytes == err_chunk(7));
  CHECK(bench.ours.counters().dropped_over_limit == over_limit);
  CHECK(bench.ours.counters().pool_bytes == 0);
  CHECK(is_answered(bench, 8));
}

TEST_CASE("a repeated XID is served twice, and a repeated reply is taken once", "[fabric]") {
  Bench server(Role::server);
  REQUIRE(is_answered(server, 1));
  server.ours.hold = true;
  server.peer.send(header_for(2), echo_call(2, noise(8, 1)));
  server.peer.send(header_for(2), echo_call(2, noise(8, 2)));
  server.wiring.until([&] { return server.ours.held.size() == 2; });
  for (const std::uint32_t which : {2, 1}) {
    server.ours.answer(*server.ours.held[which - 1]);
    CHECK(server.next().payload == rpc_reply(2, opaque(noise(8, which))));
  }

  Bench client(Role::client);
  const Outcome& outcome = client.ours.call(null_call(1));
  client.next();
  client.peer.send(header_for(1), rpc_reply(1, words({1})));
  client.peer.send(header_for(1), rpc_reply(1, words({2})));
  client.wiring.until([&] { return client.ours.counters().dropped_unknown_xid == 1; });
  CHECK(outcome.times_finished == 1);
  CHECK(outcome.reply == rpc_reply(1, words({1})));
}

TEST_CASE("a caller's XID is refused while it is in use, and waits while it is abandoned",
          "[fabric]") {
  Pair pair;
  REQUIRE(pair.echoes(null_call(0)));
  pair.server.hold = true;
  pair.client.call(null_call(1));
  const Outcome& first = pair.client.call(null_call(2));
  CHECK(pair.wait(pair.client.call(null_call(2))).error.code == Errc::duplicate_xid);
  pair.client.calls.cancel(*first.call);
  Outcome& again = pair.client.call(echo_call(2, noise(8)));
  pair.wiring.until([&] { return pair.server.held.size() == 2; });
  pair.server.hold = false;
  pair.server.answer(*pair.server.held[1]);
  CHECK(pair.wait(again).reply == echo_of(again.message));
}

TEST_CASE("10,000 short or failed READs leave memory as it was", "[own]") {
  Bench bench(Role::client);
  const auto read = [&bench](std::uint32_t xid) {
    const Outcome& outcome =
        bench.ours.call(rpc_call(xid, 100003, 3, 6, words({0, 0, 0, 1 << 20})));
    wire::Header header = bench.next().header;
    Segment& echoed = header.write_list.at(0).at(0);
    const std::uint32_t size = xid % 2 == 0 ? xid % 5 : 0;
    if (size != 0) {
      bench.peer.write(echoed, noise(size));
    }
    echoed.length = Length{size};
    header.procedure = xid % 7 == 0 ? Procedure::error : Procedure::msg;
    bench.peer.send(header,
                    rpc_reply(xid, xid % 2 == 0 ? words({0, 0, size, 1, size}) : words({5, 0})));
    bench.wiring.until([&outcome] { return outcome.times_finished != 0; });
    REQUIRE(outcome.error.code == (xid % 7 == 0 ? Errc::err_chunk : Errc{}));
    bench.ours.outcomes.pop_back();
  };
  const auto footprint = [&bench] {
    const Counters counters = bench.ours.counters();
    return std::array{counters.pool_bytes, counters.pool_busy_bytes,
                      bench.ours.budget.lasting + bench.ours.budget.passing,
                      bench.ours.calls.held()};
  };
  for (std::uint32_t xid = 0; xid < 100; ++xid) {
    read(xid);
  }
  const auto before = footprint();
  for (std::uint32_t xid = 100; xid < 10'100; ++xid) {
    read(xid);
  }
  CHECK(footprint() == before);
  CHECK(before[0] <= mib);
}

TEST_CASE("a probe takes the reserved credit, and finds a dead server behind a full window") {
  Bench bench(Role::client, "credits=3", hex("f6ab0e18 01 00 03 03"), Wiring(sim::Device{}));
  const Time deadline = GENERATE(Time::max(), Time(100s));
  for (std::uint32_t xid = 0; xid < 6; ++xid) {
    bench.ours.call(rpc_call(xid, unbound_program, 9, 1), {.deadline = deadline});
  }
  CHECK(bench.next().header.credit == 4);
  bench.peer.send(header_for(0, Procedure::msg, 4), rpc_reply(0));
  Time now;
  pass(bench.wiring, bench.ours, now, 14s);
  REQUIRE(bench.peer.inbox.size() == 3);
  pass(bench.wiring, bench.ours, now, 6s);
  REQUIRE(bench.peer.inbox.size() == 4);
  const std::uint32_t xid = raw(bench.peer.inbox.back().header.xid);
  CHECK(bench.peer.inbox.back().payload == rpc_call(xid, unbound_program, 9, 0));

  // An answer of any kind shows that the server lives.
  bench.peer.send(header_for(xid, Procedure::msg, 4), words({xid, 1, 1, 1, 5}));
  pass(bench.wiring, bench.ours, now, 40s);
  CHECK(bench.ours.is_up());
  CHECK(bench.ours.counters().probes == 2);
  CHECK(bench.ours.counters().dropped_late == 0);

  pass(bench.wiring, bench.ours, now, 20s);
  CHECK(bench.ours.is_up() == (deadline != never));
  pass(bench.wiring, bench.ours, now, 30s);
  CHECK_SAYS(bench.ours.ended.text, "answered no probe");
  CHECK(bench.ours.outcomes[1].error.code ==
        (deadline == never ? Errc::connection_lost : Errc::timed_out));
}

TEST_CASE("our own server answers a probe without its program") {
  Pair pair("", "", Wiring(sim::Device{}));
  REQUIRE(pair.echoes(null_call(1)));
  pair.server.hold = true;
  pair.client.call(null_call(2));
  Time now;
  pass(pair.wiring, pair.client, now, 100s);
  CHECK(pair.is_sound());
  CHECK(pair.client.counters().probes > 1);
  CHECK(pair.server.served == std::vector<std::uint32_t>{1, 2});
  CHECK(pair.server.counters().errors_sent + pair.client.counters().errors_received == 0);
}

TEST_CASE("a call says whether its caller still waits for an earlier one") {
  const bool has_extensions = GENERATE(true, false);
  Pair pair(has_extensions ? "" : "extensions=off", "", Wiring(sim::Device{}));
  REQUIRE(pair.echoes(null_call(1)));
  pair.server.hold = true;
  const auto overlaps = [&pair](std::uint32_t xid) {
    pair.client.call(null_call(xid));
    pair.wiring.until([&] { return pair.server.served.back() == xid; });
    return pair.server.held.back()->overlaps();
  };
  CHECK_FALSE(overlaps(2));
  CHECK(overlaps(3) == has_extensions);
  for (const Outcome& each : pair.client.outcomes) {
    if (each.call != nullptr) {
      pair.client.calls.cancel(*each.call);
    }
  }
  CHECK_FALSE(overlaps(4));
}

TEST_CASE("a peer that answers no Read, or takes no reply, is cut off after stall_timeout") {
  Pair pair("", "stall_timeout=4s", Wiring(sim::Device{}));
  const bool reading = GENERATE(true, false);
  pair.server.hold = !reading;
  pair.client.call(echo_call(1, noise(50'000)));
  if (reading) {
    while (pair.client.step() || pair.client.step()) {
    }
  } else {
    pair.wiring.settle();
    pair.server.answer(*pair.server.held.front());
  }
  pair.wiring.network->pace = 0;
  pair.wiring.settle();
  Time now;
  pass(pair.wiring, pair.server, now, 3900ms);
  CHECK(pair.server.is_up());
  pass(pair.wiring, pair.server, now, 1200ms);
  CHECK_SAYS(pair.server.ended.text, "stall_timeout");
  CHECK(pair.server.counters().pool_busy_bytes == 0);
}

}  // namespace rpcrdma::test
