// NFSv4's COMPOUNDs on the wire (RFC 8267, section 6).
#include "binding/nfs4_cases.hpp"
#include "support/catch.hpp"
#include "support/raw_peer.hpp"

namespace rpcrdma::test {
namespace {

using Compound = std::vector<Nfs4Case>;

Buffer compound_call(std::uint32_t minor_version, const Compound& operations) {
  return rpc_call(1, 100003, 4, 1, compound_arguments(minor_version, operations));
}

/// What Linux's client asks for after most operations: among them owner and group.
Nfs4Case usual_attributes() {
  return nfs4_getattr({0x0010011a, 0x00b0a23a}, noise(120));
}

Nfs4Case readlink(Bytes text) {
  return {27, {}, join({words({0}), opaque(text)})};
}

protocol::Request& held(Wiring& wiring, Stack& server) {
  wiring.until([&] { return !server.held.empty(); });
  return **std::exchange(server.held, {}).begin();
}

Errc answer(Stack& server, protocol::Request& request, const Compound& operations) {
  const Buffer reply = rpc_reply(raw(request.rpc.xid), compound_results(operations));
  return server.connection.responder().reply(request, Gather(reply), nullptr, protocol::Lent::no);
}

}  // namespace

TEST_CASE("between our own ends, a READ or WRITE of 4 KiB needs no chunk", "[fabric]") {
  Pair pair;
  pair.server.hold = true;
  const Buffer data = noise(4 * kib);
  const Nfs4Case sequence{53, Buffer(32), Buffer(40)};
  const Nfs4Case putfh{22, opaque(noise(128)), words({0})};
  const Compound operations{sequence, putfh,
                            GENERATE(false, true) ? nfs4_read(4 * kib, data) : nfs4_write(data)};
  // With as long a credential as RPC allows.
  Outcome& outcome = pair.client.call(join({words({1, 0, 2, 100003, 4, 1, 1}), opaque(noise(400)),
                                            words({0, 0}), compound_arguments(1, operations)}));
  protocol::Request& request = held(pair.wiring, pair.server);
  CHECK_FALSE(request.header.has_chunks());
  answer(pair.server, request, operations);
  CHECK(pair.wait(outcome).reply == rpc_reply(1, compound_results(operations)));
  CHECK(pair.client.counters().kept_replies == 0);
}

TEST_CASE("a server's buffers are no bigger than its client can use") {
  const Bench bench(Role::server, "inline=64K");
  CHECK(bench.ours.budget.lasting == 128 * kib);
}

TEST_CASE("a COMPOUND offers what its operations need", "[fabric]") {
  Bench bench(Role::client);
  const auto header_of = [&bench](const Compound& operations) {
    bench.ours.call(compound_call(1, operations));
    return bench.next().header;
  };
  SECTION("a small one, nothing") {
    CHECK_FALSE(header_of({nfs4_read(1000, {}), usual_attributes()}).has_chunks());
  }
  SECTION("READLINK, a Reply chunk") {
    const wire::Header header = header_of({readlink({})});
    CHECK(header.write_list.empty());
    CHECK(wire::size_of(header.reply_chunk) > 4096);
  }
  SECTION("one with an unknown operation, long messages") {
    const wire::Header header =
        header_of({{99, {}, {}}, nfs4_write(noise(9000)), nfs4_read(9000, {})});
    CHECK(header.procedure == wire::Procedure::nomsg);
    CHECK(header.write_list.empty());
    CHECK(wire::size_of(header.reply_chunk) > mib);
  }
}

TEST_CASE("data in the middle of a COMPOUND goes through chunks both ways", "[fabric]") {
  Pair pair;
  pair.server.hold = true;
  const Compound operations{nfs4_write(noise(70'001)), nfs4_read(90'000, noise(80'003, 2)),
                            usual_attributes()};
  Buffer result(90'000);
  Outcome& outcome = pair.client.call(compound_call(1, operations), {.result = result});
  protocol::Request& request = held(pair.wiring, pair.server);
  CHECK(std::ranges::equal(request.message, outcome.message));
  answer(pair.server, request, operations);
  CHECK((pair.wait(outcome).reply == rpc_reply(1, compound_results(operations))));
  CHECK(pair.client.counters().read_chunk_bytes == 70'001);
  CHECK(pair.client.counters().write_chunk_bytes == 80'003);
  CHECK(outcome.first_item.data() == result.data());
}

TEST_CASE("the nth READ or READLINK owns the nth Write chunk", "[fabric]") {
  Bench bench(Role::server);
  bench.ours.hold = true;
  const Compound operations{nfs4_read(50, {}),
                            readlink(noise(33)),
                            nfs4_read(50, noise(21, 2)),
                            nfs4_read(50, noise(10, 3)),
                            {25, nfs4_read(50, {}).arguments, words({5})}};
  wire::Header header = header_for(1);
  header.write_list.resize(5);
  for (const std::size_t i : {0, 1, 3, 4}) {
    header.write_list[i].push_back(bench.peer.offer_room(50));
  }
  bench.peer.send(header, compound_call(1, operations));
  answer(bench.ours, held(bench.wiring, bench.ours), operations);

  const auto reply = bench.next();
  std::vector<std::size_t> lengths;
  std::ranges::transform(reply.header.write_list, std::back_inserter(lengths), wire::size_of);
  CHECK(lengths == std::vector<std::size_t>{0, 33, 0, 10, 0});
  CHECK(reply.header.write_list.at(4).size() == 1);
  CHECK(std::ranges::equal(bench.peer.written(header.write_list[1][0]).first(33), noise(33)));
  CHECK(std::ranges::equal(bench.peer.written(header.write_list[3][0]).first(10), noise(10, 3)));
  CHECK(reply.payload.size() == 24 + compound_results(operations).size() - 36 - 12);
}

TEST_CASE("a short Reply chunk is retried under new XIDs, a bounded number of times", "[fabric]") {
  const auto [size, attempts] =
      GENERATE(table<std::size_t, std::size_t>({{10 * kib, 1}, {500 * kib, 3}, {9 * mib, 4}}));
  Pair pair("", "extensions=off");
  pair.server.hold = true;
  const Compound operations{nfs4_getattr({1U << 12}, noise(size))};
  Outcome& outcome = pair.client.call(compound_call(0, operations));
  for (std::size_t i = 0; i < attempts; ++i) {
    answer(pair.server, held(pair.wiring, pair.server), operations);
  }
  const bool fits = size < 8 * mib;
  CHECK(pair.wait(outcome).error.code == (fits ? Errc{} : Errc::err_chunk));
  CHECK((outcome.reply == (fits ? rpc_reply(1, compound_results(operations)) : Buffer())));
  std::ranges::sort(pair.server.served);
  CHECK(pair.server.served.size() == attempts);
  CHECK(std::ranges::adjacent_find(pair.server.served) == pair.server.served.end());
}

TEST_CASE("between our own ends, attributes of any size come with one COMPOUND", "[fabric]") {
  Pair pair;
  pair.server.hold = true;
  const Compound operations{nfs4_getattr({1U << 12}, noise(9 * mib))};
  Outcome& outcome = pair.client.call(compound_call(GENERATE(0, 1), operations));
  answer(pair.server, held(pair.wiring, pair.server), operations);
  CHECK((pair.wait(outcome).reply == rpc_reply(1, compound_results(operations))));
  CHECK(pair.server.served.size() == 1);
}

TEST_CASE("with a session, a short Reply chunk is not retried", "[fabric]") {
  Pair pair("reply_size=32K", "extensions=off");
  pair.server.hold = true;
  const Compound operations{nfs4_getattr({1U << 12}, noise(40 * kib))};
  Outcome& outcome = pair.client.call(compound_call(1, operations));
  answer(pair.server, held(pair.wiring, pair.server), operations);
  CHECK(pair.wait(outcome).error.code == Errc::err_chunk);
  CHECK(pair.server.served.size() == 1);
}

}  // namespace rpcrdma::test
