// Our client against our server.
#include <numeric>

#include "support/catch.hpp"
#include "support/stack.hpp"

namespace rpcrdma::test {
namespace {

std::vector<std::size_t> sizes() {
  std::vector<std::size_t> all{0, 1, 2, 3, 4, 5, 65'535, 65'536, 100'001, mib, mib + 1, 8 * mib};
  for (std::size_t i = 0; i <= 200; ++i) {
    all.push_back(900 + i);
    all.push_back(4000 + i);
  }
  return all;
}

std::uint64_t bounced(const Counters& c) {
  return c.bounced_forced_bytes + c.bounced_scattered_bytes + c.bounced_small_bytes +
         c.bounced_unannounced_bytes + c.bounced_unregistrable_bytes;
}

}  // namespace

TEST_CASE("every size comes back, around both thresholds and up to 8 MiB", "[fabric]") {
  const bool negotiated = GENERATE(false, true);
  const bool forced = GENERATE(false, true);
  const std::uint32_t program = GENERATE(described_program, unbound_program);
  CAPTURE(negotiated, forced, program);
  const std::string options =
      std::string(forced ? "bounce=on" : "") + (negotiated ? "" : ",private_data=off");
  Pair pair(options, options);
  pair.server.copy_replies = forced;
  REQUIRE(pair.client.connection.resources().negotiated.send_threshold ==
          (negotiated ? 5 * kib : kib));

  std::uint32_t xid = 0;
  for (const std::size_t size : sizes()) {
    CAPTURE(size);
    const Buffer data = noise(size, ++xid);
    Buffer result(program == described_program ? size : 0);
    const How how{.result = result,
                  .max_reply = program == unbound_program ? padded(size) + 28 : 0};
    REQUIRE(pair.echoes(echo_call(xid, data, program), how));
    REQUIRE((program == unbound_program || result == data));
  }

  const Counters counters = pair.client.counters();
  const bool reduces = program == described_program;
  CHECK((counters.read_chunk_bytes > 10 * mib) == reduces);
  CHECK((counters.write_chunk_bytes > 10 * mib) == reduces);
  CHECK((counters.long_call_bytes > 10 * mib) != reduces);
  CHECK((counters.long_reply_bytes > 10 * mib) != reduces);
  CHECK((counters.bounced_forced_bytes > 10 * mib) == forced);
  pair.wiring.settle();
  CHECK(pair.is_sound());
  CHECK_FALSE(pair.client.in_use());
  CHECK_FALSE(pair.server.in_use());
  CHECK((!pair.wiring.network || pair.wiring.network->exposed() == 0));
}

TEST_CASE("the lower of two thresholds holds", "[fabric]") {
  Pair pair("inline=64K", "inline=16K");
  CHECK(pair.client.connection.resources().negotiated.send_threshold == 16 * kib);
  CHECK(pair.server.connection.resources().negotiated.send_threshold == 16 * kib);
  CHECK(pair.echoes(echo_call(1, noise(15 * kib))));
  CHECK(pair.client.counters().read_chunk_bytes == 0);
  CHECK(pair.echoes(echo_call(2, noise(16 * kib))));
  CHECK(pair.client.counters().read_chunk_bytes == 16 * kib);
}

TEST_CASE("calls are handed out in order and may be answered in any", "[fabric]") {
  Pair pair("credits=40");
  REQUIRE(pair.echoes(null_call(1000)));
  pair.server.served.clear();
  pair.server.hold = true;
  std::vector<Outcome*> calls;
  std::vector<std::uint32_t> order(40);
  std::iota(order.begin(), order.end(), 0);
  for (const std::uint32_t xid : order) {
    calls.push_back(&pair.client.call(echo_call(xid, noise(xid % 2 == 0 ? 70'001 : xid, xid))));
  }
  pair.wiring.until([&] { return pair.server.held.size() == order.size(); });
  CHECK(pair.server.served == order);

  for (std::size_t i = 0; i < order.size(); ++i) {
    const std::size_t which = i * 17 % order.size();
    pair.server.answer(*pair.server.held[which]);
    REQUIRE(pair.wait(*calls[which]).reply == echo_of(calls[which]->message));
    CHECK(static_cast<std::size_t>(
              std::ranges::count(pair.client.outcomes, 1, &Outcome::times_finished)) == i + 2);
  }
  CHECK(pair.is_sound());
}

TEST_CASE("far more calls than credits or queue slots all complete", "[fabric]") {
  Pair pair("credits=200", "credits=150");
  for (std::uint32_t xid = 0; xid < 600; ++xid) {
    pair.client.call(echo_call(xid, noise(xid % 3 == 0 ? 6000 + xid : xid, xid)));
  }
  for (Outcome& outcome : pair.client.outcomes) {
    REQUIRE(pair.wait(outcome).reply == echo_of(outcome.message));
  }
  CHECK(pair.client.connection.credits().window() == 149);
  CHECK(pair.is_sound());
}

TEST_CASE("a second eligible item stays inline, or makes the message long", "[fabric]") {
  Pair pair;
  const auto call = [](std::uint32_t xid, std::size_t first, std::size_t second) {
    const auto most = static_cast<std::uint32_t>(std::max(first, second));
    return rpc_call(xid, described_program, 1, echo_two,
                    join({words({most, 0}), opaque(noise(first)), words({7}),
                          opaque(noise(second, 2)), words({8})}));
  };
  CHECK(pair.echoes(call(1, 11, 50'001)));
  CHECK(pair.client.counters().read_chunk_bytes == 50'001);
  CHECK(pair.client.counters().long_call_bytes == 0);
  CHECK(pair.echoes(call(2, 50'001, 50'002)));
  CHECK(pair.client.counters().long_call_bytes > 100'000);
}

TEST_CASE("one function decides what bounces, and the counters say why", "[fabric]") {
  Pair pair;
  const Buffer data = noise(2 * mib);
  const Buffer head = Buffer(rpc_call(1, described_program, 1, echo_one, words({0, 0})));
  Buffer result(2 * mib);
  const auto send = [&](std::size_t pieces, std::size_t each, MutableBytes into) {
    Buffer start = head;
    store(start, call_header_size, static_cast<std::uint32_t>(pieces * each));
    store(start, call_header_size + 4, static_cast<std::uint32_t>(pieces * each));
    Gather message(start);
    for (std::size_t i = 0; i < pieces; ++i) {
      message.append(Bytes(data).subspan(i * (each + 1), each));
    }
    Buffer flat(message.size());
    message.copy_to(flat);
    const Outcome& outcome = pair.wait(pair.client.call(message, {.result = into}));
    REQUIRE(outcome.reply == echo_of(flat));
    CHECK((outcome.first_item.data() == into.data()) == !into.empty());
    return pair.client.counters();
  };

  pair.client.environment.announced.add(result);
  const fabric::Properties& fabric = pair.client.endpoint()->properties();
  if (fabric.keeps_read_pages) {
    const Counters counters = send(16, 100'000, result);
    CHECK(counters.bounced_unregistrable_bytes == 1'600'000);
    CHECK(bounced(counters) == 1'600'000);
    return;
  }
  SECTION("large pieces move in place, unless a copy saves a registration") {
    const Counters counters = send(16, 100'000, result);
    CHECK(counters.bounced_unannounced_bytes ==
          (fabric.registers && fabric.windows ? 1'600'000 : 0));
    CHECK(bounced(counters) == counters.bounced_unannounced_bytes);
  }
  SECTION("17 are too scattered") {
    pair.client.environment.announced.add(writable(data));
    CHECK(send(17, 100'000, result).bounced_scattered_bytes == 1'700'000);
  }
  SECTION("small ones are copied together") {
    const Counters counters = send(1000, 100, result);
    CHECK(counters.bounced_small_bytes == 100'000);
    CHECK(bounced(counters) == 100'000);
  }
  SECTION("unless they are in announced memory") {
    pair.client.environment.announced.add(writable(data));
    CHECK(bounced(send(4, 2000, result)) == 0);
    pair.wiring.settle();
    CHECK(pair.client.connection.resources().registrar.forget(address_of(data)));
    CHECK(pair.client.connection.resources().registrar.forget(address_of(result)));
  }
  SECTION("a result without a buffer goes through the pool") {
    pair.client.environment.announced.add(writable(data));
    CHECK(send(1, 100'000, {}).bounced_unannounced_bytes == 100'000);
  }
}

TEST_CASE("a reply invalidates one handle where both ends allow it", "[fabric]") {
  const bool allowed = GENERATE(true, false);
  Pair pair(allowed ? "" : "invalidate=off");
  const bool windows = pair.client.endpoint()->properties().windows;
  REQUIRE(pair.echoes(echo_call(1, noise(100'000))));
  const Counters counters = pair.client.counters();
  CHECK(counters.remote_invalidations == (windows && allowed ? 1 : 0));
  CHECK(counters.remote_invalidations + counters.local_invalidations == (windows ? 2 : 0));
  // Keys have 8 bits that change, and must survive their wrapping round.
  for (std::uint32_t xid = 2; xid < 300; ++xid) {
    REQUIRE(pair.echoes(echo_call(xid, noise(8, xid), described_program, echo_plain)));
  }
}

TEST_CASE("what is too big fails its call alone", "[fabric]") {
  Pair pair("max_message=200K,reply_size=16K", "max_message=100K,extensions=off");
  const auto error_of = [&pair](const Buffer& call) {
    return pair.wait(pair.client.call(call)).error;
  };

  const Error ours = error_of(echo_call(1, noise(200 * kib)));
  CHECK(ours.code == Errc::too_big);
  CHECK_SAYS(ours.text, "max_message");
  CHECK(error_of(echo_call(2, noise(100 * kib))).code == Errc::err_chunk);
  CHECK(pair.server.served.empty());

  const Error reply = error_of(echo_call(3, noise(16 * kib), unbound_program));
  CHECK(reply.code == Errc::err_chunk);
  CHECK_SAYS(reply.text, "reply_size");
  CHECK(pair.server.served.size() == 1);
  CHECK(pair.echoes(echo_call(4, noise(90 * kib))));
}

TEST_CASE("RPCSEC_GSS decides whether anything is reduced", "[fabric]") {
  const std::uint32_t service = GENERATE(1U, 2U, 3U);
  Pair pair;
  const Buffer results = opaque(noise(50'000));
  const Buffer call = join(
      {words({1, 0, 2, described_program, 1, echo_one, 6, 20, 1, 0, 9, service, 0, 6, 0, 50'000}),
       results});
  CHECK(pair.wait(pair.client.call(call)).reply == rpc_reply(1, results));
  const Counters counters = pair.client.counters();
  CHECK(counters.read_chunk_bytes + counters.write_chunk_bytes == (service == 1 ? 100'000 : 0));
}

}  // namespace rpcrdma::test
