// Calls that want no reply, between our own ends and with any other peer (docs/extensions.md).
#include "support/catch.hpp"
#include "support/raw_peer.hpp"

namespace rpcrdma::test {
namespace {

constexpr std::string_view plain_private_data = "f6ab0e18 01 00 03 03";
constexpr std::string_view with_no_reply = "f6ab0e18 01 00 03 03 72646d78 01 00 0001";

protocol::Request& next_held(Wiring& wiring, Stack& end) {
  wiring.until([&end] { return !end.held.empty(); });
  protocol::Request& request = *end.held.front();
  end.held.pop_front();
  return request;
}

}  // namespace

TEST_CASE("a call without a reply tells having run from being refused", "[fabric]") {
  Pair pair("", "max_message=64K");
  const bool is_callback = GENERATE(false, true);
  REQUIRE(pair.echoes(null_call(100)));
  Stack& caller = is_callback ? pair.server : pair.client;
  Stack& callee = is_callback ? pair.client : pair.server;
  callee.hold = true;
  const auto call = [&](std::uint32_t xid, std::size_t size) -> Outcome& {
    return caller.call(echo_call(xid, noise(size), unbound_program), {.no_reply = true});
  };

  Outcome& ran = call(1, is_callback ? 100 : 50'000);
  protocol::Request& request = next_held(pair.wiring, callee);
  CHECK(request.wants_no_reply());
  CHECK_FALSE(request.header.has_reply_chunk);
  callee.connection.responder().end_without_reply(request);
  CHECK(pair.wait(ran).error.code == Errc{});

  Outcome& answered = call(2, is_callback ? 100 : 50'000);
  CHECK(callee.answer(next_held(pair.wiring, callee)) == Errc{});
  CHECK(pair.wait(answered).error.code == Errc{});
  CHECK(answered.reply.empty());
  CHECK(callee.counters().errors_sent == 0);

  Outcome& dropped = call(3, 100);
  callee.connection.responder().drop(next_held(pair.wiring, callee));
  CHECK(pair.wait(dropped).error.code == Errc::err_chunk);
  CHECK(pair.wait(call(4, 100'000)).error.code == (is_callback ? Errc::too_big : Errc::err_chunk));
  CHECK(pair.is_sound());
}

TEST_CASE("a call without a reply is not resent") {
  Pair pair("retransmit=on", "");
  pair.server.hold = true;
  Outcome& lost = pair.client.call(null_call(1), {.no_reply = true});
  protocol::Request& request = next_held(pair.wiring, pair.server);
  pair.server.connection.fail(Error(Errc::connection_lost));
  CHECK(pair.wait(lost).error.code == Errc::connection_lost);
  pair.server.connection.responder().end_without_reply(request);
}

TEST_CASE("the block follows RFC 8797's private data, unless it is turned off") {
  const auto sent_with = [](std::string_view options) {
    Bench bench(Role::client, options, hex(plain_private_data), Wiring(sim::Device{}));
    return join({Bytes(bench.peer.endpoint()->properties().peer_private_data).first(16)});
  };
  CHECK(sent_with("") == hex("f6ab0e18 01 01 04 04 72646d78 01 00 001f"));
  CHECK(sent_with("extensions=off") == hex("f6ab0e18 01 01 04 04 00000000 00000000"));
  CHECK(sent_with("private_data=off") == Buffer(16));
}

TEST_CASE("a client marks a call only if both ends sent the feature", "[fabric]") {
  const auto [options, theirs, agreed] = GENERATE(table<std::string, std::string_view, bool>({
      {"", with_no_reply, true},
      {"", "f6ab0e18 01 00 03 03 72646d78 01 ff ffff 0102", true},
      {"extensions=off", with_no_reply, false},
      {"", plain_private_data, false},
      {"", "f6ab0e18 01 00 03 03 72646d78 02 00 0001", false},
      {"", "f6ab0e18 01 00 03 03 72646d78 01 00 fffe", false},
      {"", "f6ab0e18 01 00 03 03 72646d78 01 00", false},
  }));
  Bench bench(Role::client, options, hex(theirs));
  Outcome& outcome = bench.ours.call(null_call(1), {.no_reply = true});
  CHECK(bench.next().header.credit == (agreed ? 0x8000'0041 : 0x41));

  bench.peer.send(words({1, 1, 8, 4, 0x8000'0001}));
  if (!agreed) {
    bench.wiring.until([&] { return bench.ours.counters().dropped_malformed == 1; });
    CHECK(outcome.times_finished == 0);
    bench.peer.send(words({1, 1, 8, 4, 2}));  // ERR_CHUNK is all that such a server has
  }
  bench.wiring.until([&] { return outcome.times_finished != 0; });
  CHECK(outcome.error.code == Errc{});
}

TEST_CASE("a server takes the mark only from a client that sent the feature", "[fabric]") {
  const bool agreed = GENERATE(true, false);
  Bench bench(Role::server, "", hex(agreed ? with_no_reply : plain_private_data));
  bench.peer.send(header_for(1, wire::Procedure::msg, 0x8000'0005), null_call(1));
  CHECK(bench.next().bytes == (agreed ? words({1, 1, 5, 4, 0x8000'0001})
                                      : join({words({1, 1, 64, 0, 0, 0, 0}), rpc_reply(1)})));
}

}  // namespace rpcrdma::test
