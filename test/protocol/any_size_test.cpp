// Replies that a server keeps until their caller offers room (docs/extensions.md).
#include "err_chunk.hpp"
#include "support/catch.hpp"
#include "support/raw_peer.hpp"

namespace rpcrdma::test {
namespace {

constexpr std::string_view with_any_size = "f6ab0e18 01 00 03 03 72646d78 01 00 0004";

Buffer unbound_echo(std::uint32_t xid, std::size_t size, std::uint32_t procedure = echo_one) {
  return echo_call(xid, noise(size, xid), unbound_program, procedure);
}

/// Answers the oldest request that `server` holds, with `size` bytes of results.
Errc answer_with(Wiring& wiring, Stack& server, std::size_t size) {
  wiring.until([&server] { return !server.held.empty(); });
  protocol::Request& request = *server.held.front();
  server.held.pop_front();
  const Buffer reply = rpc_reply(raw(request.rpc.xid), noise(size));
  return server.connection.responder().reply(request, Gather(reply), nullptr, protocol::Lent::no);
}

/// Lets `end` see the watchdog's ticks of that much time.
void pass_ticks(Stack& end, Duration time) {
  for (Time now; now <= Time(time);) {
    now = end.connection.next_due(now);
    end.connection.keep_time(std::min(now, Time(time)));
  }
}

std::size_t claimed_by(const Stack& end) {
  return end.budget.claimed[0] + end.budget.claimed[1];
}

}  // namespace

TEST_CASE("a small call without a bound exposes, registers and claims nothing", "[fabric]") {
  Pair pair;
  pair.server.hold = true;
  Outcome& outcome = pair.client.call(unbound_echo(1, 100));
  pair.wiring.until([&pair] { return !pair.server.held.empty(); });
  CHECK_FALSE(pair.server.held.front()->header.has_chunks());
  CHECK(claimed_by(pair.client) + claimed_by(pair.server) == 0);
  answer_with(pair.wiring, pair.server, 100);
  CHECK(pair.wait(outcome).reply == rpc_reply(1, noise(100)));
  CHECK(pair.client.counters().pool_bytes + pair.server.counters().pool_bytes == 0);
}

TEST_CASE("a reply of any size comes, and its procedure runs once", "[fabric]") {
  Pair pair("reply_size=16K", "");
  pair.server.copy_replies = GENERATE(false, true);
  // Around the inline threshold, below `reply_size`, and far beyond it.
  const std::size_t size = GENERATE(5064, 5068, 10'000, 16'384, 1'500'001);
  CHECK(pair.echoes(unbound_echo(1, size)));
  CHECK(pair.server.served == std::vector<std::uint32_t>{1});
  const Counters client = pair.client.counters();
  const Counters server = pair.server.counters();
  CHECK(client.kept_replies == (size > 5064 ? 1 : 0));
  CHECK(server.kept_replies == client.kept_replies);
  CHECK(std::tuple(client.calls_sent, client.replies_received, client.errors_received) ==
        std::tuple(1, 1, 0));
  CHECK(std::tuple(server.calls_received, server.replies_sent, server.errors_sent) ==
        std::tuple(1, 1, 0));
  pair.wiring.settle();
  CHECK(claimed_by(pair.client) + claimed_by(pair.server) == 0);
  CHECK(pair.is_sound());
}

TEST_CASE("a client offers room at once while a procedure's replies are long") {
  Pair pair;
  std::uint32_t xid = 0;
  const auto is_kept = [&](std::size_t size, std::uint32_t procedure = echo_one) {
    const std::uint64_t before = pair.client.counters().kept_replies;
    REQUIRE(pair.echoes(unbound_echo(++xid, size, procedure)));
    return pair.client.counters().kept_replies != before;
  };
  CHECK(is_kept(50'000));
  CHECK_FALSE(is_kept(55'000));
  CHECK(is_kept(50'000, echo_two));
  CHECK(is_kept(200'000));
  CHECK_FALSE(is_kept(8));
  CHECK_FALSE(is_kept(200'000));
  for (int i = 0; i < 32; ++i) {
    is_kept(8);
  }
  CHECK(is_kept(50'000));
}

TEST_CASE("a kept reply is fetched ahead of calls that wait for its credit or its memory") {
  const auto limit = GENERATE("credits=1", "connection_memory=64K", "process_memory=64K");
  Pair pair(limit, limit);
  for (std::uint32_t xid = 1; xid <= 12; ++xid) {
    pair.client.call(unbound_echo(xid, 100'000 + 50'000 * xid, xid));
  }
  for (Outcome& outcome : pair.client.outcomes) {
    CHECK(pair.wait(outcome).reply == echo_of(outcome.message));
  }
  CHECK(pair.is_sound());
}

TEST_CASE("a kept reply that its caller cannot or will not take is declined") {
  Pair pair("max_message=64K", "");
  pair.server.hold = true;
  Outcome& outcome = pair.client.call(unbound_echo(1, 8));
  pair.wiring.until([&pair] { return !pair.server.held.empty(); });
  const bool is_cancelled = GENERATE(false, true);
  if (is_cancelled) {
    pair.client.calls.cancel(*outcome.call);
  }
  answer_with(pair.wiring, pair.server, is_cancelled ? 50'000 : 100'000);
  CHECK(pair.wait(outcome).error.code == (is_cancelled ? Errc::cancelled : Errc::too_big));
  pair.wiring.settle();
  CHECK(pair.client.counters().pool_bytes == 0);
  CHECK(pair.client.connection.credits().in_flight() == 0);
  CHECK_FALSE(pair.server.in_use());
  CHECK(pair.is_sound());
}

TEST_CASE("a server tells the size, and writes the reply to the room that it is offered",
          "[fabric]") {
  Bench bench(Role::server, "", hex(with_any_size));
  bench.ours.hold = true;
  bench.peer.send(header_for(7, wire::Procedure::msg, 0x4000'0010), unbound_echo(7, 8));
  answer_with(bench.wiring, bench.ours, 9976);
  CHECK(bench.next().bytes == words({7, 1, 16, 4, 0x8000'0002, 10'000}));

  wire::Header offer = header_for(7, wire::Procedure::nomsg);
  offer.has_reply_chunk = true;
  offer.reply_chunk.push_back(bench.peer.offer_room(10'000));
  bench.peer.send(offer);
  CHECK(bench.next().header == offer);
  CHECK(same(bench.peer.written(offer.reply_chunk.front()), rpc_reply(7, noise(9976))));

  bench.peer.send(offer);
  CHECK(bench.next().bytes == err_chunk(7));
  CHECK(bench.ours.served.size() == 1);
}

TEST_CASE("a server keeps no reply for a peer without the feature, or a call without the mark") {
  const bool has_feature = GENERATE(false, true);
  Bench bench(Role::server, "", hex(has_feature ? with_any_size : "f6ab0e18 01 00 03 03"));
  bench.ours.hold = true;
  bench.peer.send(header_for(7, wire::Procedure::msg, has_feature ? 16 : 0x4000'0010),
                  unbound_echo(7, 8));
  CHECK(answer_with(bench.wiring, bench.ours, 10'000) == Errc::too_big);
  CHECK(bench.next().header.error == wire::ErrorCode::chunk);
}

TEST_CASE("a peer that fetches nothing holds little, and only for stall_timeout") {
  using namespace std::chrono_literals;
  Bench bench(Role::server, "connection_memory=256K,reply_size=16K", hex(with_any_size));
  bench.ours.hold = true;
  const auto call = [&bench](std::uint32_t xid) {
    bench.peer.send(header_for(xid, wire::Procedure::msg, 0x4000'0010), unbound_echo(xid, 8));
  };
  for (std::uint32_t xid = 1; xid <= 2; ++xid) {
    call(xid);
    answer_with(bench.wiring, bench.ours, 200'000);
    CHECK(bench.next().header.error == wire::ErrorCode::kept);
  }
  call(3);
  bench.wiring.settle();
  CHECK(bench.ours.held.empty());

  const auto time = GENERATE(29s, 38s);
  pass_ticks(bench.ours, time);
  bench.wiring.settle();
  CHECK(bench.ours.held.size() == (time > 30s ? 1 : 0));
  CHECK((claimed_by(bench.ours) > 400'000) == (time < 30s));
  CHECK(bench.ours.is_up());
}

TEST_CASE("a kept reply goes on counting against its peer's credits") {
  Bench bench(Role::server, "credits=2", hex(with_any_size));
  bench.ours.hold = true;
  for (std::uint32_t xid = 1; xid <= 3; ++xid) {
    bench.peer.send(header_for(xid, wire::Procedure::msg, 0x4000'0002), unbound_echo(xid, 8));
    if (xid < 3) {
      answer_with(bench.wiring, bench.ours, 10'000);
      bench.next();
    }
  }
  bench.wiring.settle();
  CHECK(bench.ours.ended.code == Errc::protocol_violation);
}

TEST_CASE("one connection's unforeseen replies leave half of process_memory to the others") {
  Pair pair("", "process_memory=4M,connection_memory=512K,reply_size=16K");
  REQUIRE(pair.echoes(null_call(100)));
  pair.server.hold = true;
  for (std::uint32_t xid = 1; xid <= 4; ++xid) {
    pair.client.call(unbound_echo(xid, 8));
  }
  pair.wiring.until([&pair] { return pair.server.held.size() == 4; });
  CHECK(answer_with(pair.wiring, pair.server, 900'000) == Errc{});
  CHECK(answer_with(pair.wiring, pair.server, 900'000) == Errc{});
  CHECK(answer_with(pair.wiring, pair.server, 900'000) == Errc::too_big);
  CHECK_SAYS(pair.server.connection.refusals().front(), "`process_memory`");
  CHECK(answer_with(pair.wiring, pair.server, 16'000) == Errc{});
  CHECK(pair.wait(pair.client.outcomes[2]).reply.size() == reply_header_size + 900'000);
  CHECK(pair.wait(pair.client.outcomes[3]).error.code == Errc::err_chunk);
  CHECK(pair.wait(pair.client.outcomes[4]).reply.size() == reply_header_size + 16'000);
}

TEST_CASE("a call that finds no memory for its kept reply says so, and holds up no other") {
  using namespace std::chrono_literals;
  Pair pair("connection_memory=64K,probe_interval=0", "");
  REQUIRE(pair.echoes(null_call(100)));
  // Another connection of the process has the one overdraft, and this one a call with a chunk.
  pair.client.budget.overdrafts[0] = 1;
  pair.server.hold = true;
  Outcome& kept = pair.client.call(unbound_echo(1, 8));
  pair.client.call(echo_call(2, noise(20'000)));
  answer_with(pair.wiring, pair.server, 100'000);
  pair.wiring.settle();
  CHECK(pair.client.budget.has_claim_waiters());

  pass_ticks(pair.client, 38s);
  CHECK_SAYS(pair.wait(kept).error.text, "no memory");
  CHECK_FALSE(pair.client.budget.has_claim_waiters());
  pair.server.hold = false;
  CHECK(pair.echoes(null_call(3)));
}

TEST_CASE("room that cannot be locked is not offered on a guess") {
  Pair pair("", "", Wiring(sim::Device{.lock_limit = 2 * mib}));
  REQUIRE(pair.echoes(null_call(100)));
  pair.client.connection.resources().long_replies.note({{}, 2, unbound_program, 1, echo_one},
                                                       8 * mib);
  CHECK(pair.echoes(unbound_echo(1, 8)));
}

TEST_CASE("a client offers exactly the size that it is told, once") {
  Bench bench(Role::client, "probe_interval=0", hex(with_any_size));
  const Outcome& outcome = bench.ours.call(unbound_echo(7, 8));
  CHECK(bench.next().header.credit == 0x4000'0040);
  for (int i = 0; i < 2; ++i) {
    bench.peer.send(words({7, 1, 16, 4, 0x8000'0002, 10'000}));
    bench.wiring.settle();
  }
  const RawPeer::Received offer = bench.next();
  CHECK(offer.header.procedure == wire::Procedure::nomsg);
  CHECK(wire::size_of(offer.header.reply_chunk) == 10'000);
  CHECK(bench.peer.inbox.empty());
  CHECK(bench.ours.counters().dropped_malformed == 1);

  bench.peer.send(words({7, 1, 16, 4, 2}));
  bench.wiring.settle();
  CHECK_SAYS(outcome.error.text, "has run");
}

TEST_CASE("a call that expects a short reply offers no server room") {
  const bool is_ours = GENERATE(false, true);
  Pair pair("", is_ours ? "" : "extensions=off");
  CHECK(pair.echoes(unbound_echo(1, 8), {.short_reply = true}));
  CHECK(pair.client.counters().pool_bytes == 0);
  CHECK(pair.wait(pair.client.call(unbound_echo(2, 10'000), {.short_reply = true})).error.code ==
        (is_ours ? Errc{} : Errc::err_chunk));
}

TEST_CASE("a server claims memory for another client's Reply chunk only when it is used") {
  Pair pair("extensions=off", "");
  pair.server.hold = true;
  Outcome& outcome = pair.client.call(unbound_echo(1, 8));
  pair.wiring.until([&pair] { return !pair.server.held.empty(); });
  CHECK(pair.server.held.front()->header.has_reply_chunk);
  CHECK(claimed_by(pair.server) == 0);
  answer_with(pair.wiring, pair.server, 100'000);
  CHECK(claimed_by(pair.server) == reply_header_size + 100'000);
  CHECK(pair.wait(outcome).reply == rpc_reply(1, noise(100'000)));
}

TEST_CASE("a bulk result without a bound takes no room in advance", "[fabric]") {
  constexpr std::uint32_t program = 400002;
  constexpr std::array fields{rpcrdma_field{RPCRDMA_BULK, UINT32_MAX}, rpcrdma_field{}};
  const rpcrdma_procedure procedure{echo_one, nullptr, fields.data(), 0};
  Pair pair;
  for (Stack* end : {&pair.client, &pair.server}) {
    end->environment.catalog.describe({program, 1, &procedure, 1});
  }
  REQUIRE(pair.echoes(null_call(0)));
  pair.server.hold = true;
  for (std::uint32_t xid = 1; xid <= 32; ++xid) {
    pair.client.call(echo_call(xid, noise(100), program));
  }
  pair.wiring.until([&pair] { return pair.server.held.size() == 32; });
  CHECK(claimed_by(pair.client) == 0);
  pair.server.hold = false;
  const Outcome& outcome = pair.wait(pair.client.call(echo_call(33, noise(300'001), program)));
  CHECK(outcome.reply == echo_of(outcome.message));
  CHECK(outcome.first_item.size() == 300'001);
}

}  // namespace rpcrdma::test
