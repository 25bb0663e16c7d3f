// Our server against a client that uses every layout, and then every mistake.
#include "err_chunk.hpp"
#include "support/catch.hpp"
#include "support/raw_peer.hpp"

namespace rpcrdma::test {
namespace {

using wire::Procedure;

/// Offers `data` as a Read chunk, cut after each of `cuts` bytes.
void add_read_chunk(RawPeer& peer, wire::Header& header, std::size_t position, Bytes data,
                    std::initializer_list<std::size_t> cuts = {}) {
  for (const std::size_t cut : cuts) {
    header.read_list.push_back({static_cast<std::uint32_t>(position), peer.offer(data.first(cut))});
    data = data.subspan(cut);
  }
  header.read_list.push_back({static_cast<std::uint32_t>(position), peer.offer(data)});
}

wire::Chunk room(RawPeer& peer, std::initializer_list<std::size_t> sizes) {
  wire::Chunk chunk;
  for (const std::size_t size : sizes) {
    chunk.push_back(peer.offer_room(size));
  }
  return chunk;
}

/// What was written to a chunk, which has to come back with its handles, and untouched beyond.
Buffer contents(const RawPeer& peer, const wire::Chunk& offered, const wire::Chunk& echoed) {
  REQUIRE(echoed.size() == offered.size());
  Buffer all;
  for (std::size_t i = 0; i < offered.size(); ++i) {
    CHECK(echoed[i].handle == offered[i].handle);
    CHECK(echoed[i].offset == offered[i].offset);
    const Bytes bytes = peer.written(offered[i]);
    const Bytes beyond = bytes.subspan(to_size(echoed[i].length));
    CHECK(static_cast<std::size_t>(std::ranges::count(beyond, std::byte{0xee})) == beyond.size());
    all = join({all, bytes.first(to_size(echoed[i].length))});
  }
  return all;
}

struct TwoItems {
  TwoItems(std::size_t first_size, std::size_t second_size, std::uint32_t status = 0)
      : first(noise(first_size, 1)),
        second(noise(second_size, 2)),
        head(rpc_call(5, described_program, 1, echo_two, words({0, status, size(first)}))),
        middle(words({7, size(second)})),
        whole(join({head, first, Buffer(-first_size % 4), middle, second, Buffer(-second_size % 4),
                    tail})) {}

  static std::uint32_t size(const Buffer& item) { return static_cast<std::uint32_t>(item.size()); }
  [[nodiscard]] std::size_t second_position() const {
    return head.size() + padded(first.size()) + 8;
  }

  Buffer first, second, head, middle;
  Buffer tail = words({8});
  Buffer whole;
};

void check_unharmed(Bench& bench) {
  bench.peer.send(header_for(99), null_call(99));
  CHECK(bench.next().payload == rpc_reply(99));
}

}  // namespace

TEST_CASE("Read chunks go back where they belong", "[fabric]") {
  Bench bench(Role::server);
  RawPeer& peer = bench.peer;
  const TwoItems call(1001, 502);
  const Buffer reduced = join({call.head, call.middle, call.tail});
  wire::Header header = header_for(5);
  Buffer payload = reduced;

  SECTION("two in mid-message, in uneven segments, one of them empty") {
    add_read_chunk(peer, header, call.head.size(), call.first, {1, 0, 333});
    add_read_chunk(peer, header, call.second_position(), call.second, {499});
  }
  SECTION("padded, in the last segment or in one of its own") {
    add_read_chunk(peer, header, call.head.size(), join({call.first, Buffer(3)}));
    add_read_chunk(peer, header, call.second_position(), join({call.second, Buffer(2)}), {502});
  }
  SECTION("listed in no order") {
    add_read_chunk(peer, header, call.second_position(), call.second, {7});
    add_read_chunk(peer, header, call.head.size(), call.first, {9});
    std::swap(header.read_list[1], header.read_list[2]);
  }
  SECTION("only the second") {
    add_read_chunk(peer, header, call.second_position(), call.second);
    payload = join({call.head, call.first, Buffer(3), call.middle, call.tail});
  }
  SECTION("position zero alone, in 16 segments") {
    header.procedure = Procedure::nomsg;
    add_read_chunk(peer, header, 0, call.whole,
                   {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15});
    payload.clear();
  }
  SECTION("position zero with others") {
    header.procedure = Procedure::nomsg;
    add_read_chunk(peer, header, 0, reduced, {call.head.size() + 3});
    add_read_chunk(peer, header, call.head.size(), call.first, {500});
    add_read_chunk(peer, header, call.second_position(), call.second);
    payload.clear();
  }

  peer.send(header, payload);
  const auto reply = bench.next();
  CHECK_FALSE(reply.header.has_chunks());
  CHECK(reply.payload == echo_of(call.whole));
}

TEST_CASE("results go into the Write chunks that were offered", "[fabric]") {
  Bench bench(Role::server);
  RawPeer& peer = bench.peer;
  bench.ours.copy_replies = GENERATE(false, true);
  const TwoItems call(1001, 502);
  const Buffer start = rpc_reply(5, words({0, 1001}));
  wire::Header header = header_for(5);

  SECTION("each into its own, without padding, and a third comes back unused") {
    header.write_list = {room(peer, {3, 0, 500, 600, 4}), room(peer, {502}), room(peer, {8, 8})};
    peer.send(header, call.whole);
    const auto reply = bench.next();
    REQUIRE(reply.header.write_list.size() == 3);
    CHECK(contents(peer, header.write_list[0], reply.header.write_list[0]) == call.first);
    CHECK(contents(peer, header.write_list[1], reply.header.write_list[1]) == call.second);
    CHECK(contents(peer, header.write_list[2], reply.header.write_list[2]).empty());
    CHECK(reply.payload == join({start, call.middle, call.tail}));
  }
  SECTION("an empty chunk asks for its result inline") {
    header.write_list = {{}, room(peer, {600})};
    peer.send(header, call.whole);
    const auto reply = bench.next();
    CHECK(reply.header.write_list.at(0).empty());
    CHECK(contents(peer, header.write_list[1], reply.header.write_list.at(1)) == call.second);
    CHECK(reply.payload == join({start, call.first, Buffer(3), call.middle, call.tail}));
  }
  SECTION("when chunks run out the rest is inline, and a Reply chunk comes back unused") {
    header.write_list = {room(peer, {2000})};
    header.has_reply_chunk = true;
    header.reply_chunk = room(peer, {100, 5000});
    peer.send(header, call.whole);
    const auto reply = bench.next();
    CHECK(reply.header.procedure == Procedure::msg);
    CHECK(contents(peer, header.reply_chunk, reply.header.reply_chunk).empty());
    CHECK(reply.payload == join({start, call.middle, call.second, Buffer(2), call.tail}));
  }
  SECTION("a failure has no result to place") {
    const TwoItems failing(8, 8, 13);
    header.write_list = {room(peer, {100, 100})};
    peer.send(header, failing.whole);
    const auto reply = bench.next();
    CHECK(contents(peer, header.write_list[0], reply.header.write_list.at(0)).empty());
    CHECK(reply.payload == echo_of(failing.whole));
  }
  SECTION("what is left and too long goes into the Reply chunk") {
    const TwoItems big(1001, 6001);
    header.write_list = {room(peer, {1001})};
    header.has_reply_chunk = true;
    header.reply_chunk = room(peer, {33, 4001, 9000});
    add_read_chunk(peer, header, big.second_position(), big.second);
    peer.send(header, join({big.head, big.first, Buffer(3), big.middle, big.tail}));
    const auto reply = bench.next();
    CHECK(reply.bytes.size() == encoded_size(reply.header));
    CHECK(reply.header.procedure == Procedure::nomsg);
    CHECK(contents(peer, header.write_list[0], reply.header.write_list.at(0)) == big.first);
    CHECK(contents(peer, header.reply_chunk, reply.header.reply_chunk) ==
          join({start, big.middle, big.second, Buffer(3), big.tail}));
  }
  SECTION("a chunk that is too small gets ERR_CHUNK, and nothing is written") {
    header.write_list = {room(peer, {1001}), room(peer, {501})};
    peer.send(header, call.whole);
    CHECK(bench.next().bytes == err_chunk(5));
    CHECK(std::ranges::count(peer.written(header.write_list[0][0]), std::byte{0xee}) == 1001);
    check_unharmed(bench);
  }
}

TEST_CASE("a reply invalidates a first segment, and only if the client allows it", "[fabric]") {
  Wiring wiring;
  const bool allowed = GENERATE(false, true);
  Bench bench(Role::server, "", hex(allowed ? "f6ab0e18 01 01 03 03" : "f6ab0e18 01 00 03 03"),
              std::move(wiring));
  wire::Header header = header_for(1);
  header.write_list = {room(bench.peer, {101, 4})};
  bench.peer.send(header, echo_call(1, noise(101)));
  const bool expected = allowed && bench.ours.endpoint()->properties().sends_invalidate;
  CHECK(bench.next().invalidated ==
        (expected ? std::optional(header.write_list[0][0].handle) : std::nullopt));
}

TEST_CASE("a malformed header gets the answer of RFC 8166, and harms no other call", "[fabric]") {
  Bench bench(Role::server, "max_message=1M");
  check_unharmed(bench);
  bench.ours.hold = true;
  bench.peer.send(header_for(50), null_call(50));
  bench.wiring.until([&] { return !bench.ours.held.empty(); });
  bench.ours.hold = false;

  const Buffer call = null_call(7);
  const Buffer silence;
  const Buffer refusal = err_chunk(7);
  const auto accepted = [](std::initializer_list<std::uint32_t> body) {
    return join({words({7, 1, 16, 0, 0, 0, 0, 7, 1}), words(body)});
  };
  const Buffer garbage_args = accepted({0, 0, 0, 4});
  const std::vector<std::tuple<std::string, Buffer, Buffer>> cases{
      {"one word", words({7}), silence},
      {"27 bytes", Buffer(27), silence},
      {"24 bytes of another version", words({7, 2, 16, 0, 0, 0}), silence},
      {"version 2", join({words({7, 2, 16, 0, 0, 0, 0}), call}),
       words({7, 2, 16, 4, 1, 1, 1, 0, 0})},
      {"version 0", words({7, 0, 16, 0, 0, 0, 0}), words({7, 0, 16, 4, 1, 1, 1, 0, 0})},
      {"RDMA_MSGP", join({words({7, 1, 16, 2, 0, 0, 0, 0, 0}), call}), refusal},
      {"RDMA_DONE", words({7, 1, 16, 3, 0, 0, 0}), silence},
      {"RDMA_ERROR", words({7, 1, 16, 4, 1, 5, 6}), silence},
      {"RDMA_ERROR for the call in progress", words({50, 1, 16, 4, 2}), silence},
      {"version 2 again", words({7, 2, 16, 0, 0, 0, 0}), words({7, 2, 16, 4, 1, 1, 1, 0, 0})},
      {"procedure 5", join({words({7, 1, 16, 5, 0, 0, 0}), call}), refusal},
      {"RDMA_NOMSG without chunks", words({7, 1, 16, 1, 0, 0, 0}), refusal},
      {"RDMA_NOMSG without position zero", words({7, 1, 16, 1, 1, 40, 9, 4, 0, 0, 0, 0, 0}),
       refusal},
      {"RDMA_MSG with position zero", join({words({7, 1, 16, 0, 1, 0, 9, 4, 0, 0, 0, 0, 0}), call}),
       refusal},
      {"RDMA_MSG without a message", words({7, 1, 16, 0, 0, 0, 0}), refusal},
      {"XIDs that differ", join({words({7, 1, 16, 0, 0, 0, 0}), null_call(8)}), refusal},
      {"a list flag of 2", join({words({7, 1, 16, 0, 2, 0, 0}), call}), refusal},
      {"a Read list that is cut off", words({7, 1, 16, 0, 1, 40, 9, 4}), refusal},
      {"a segment count that overflows", words({7, 1, 16, 0, 0, 1, 0x10000000, 0, 0}), refusal},
      {"an unaligned position", join({words({7, 1, 16, 0, 1, 38, 9, 4, 0, 0, 0, 0, 0}), call}),
       refusal},
      {"a position past the end", join({words({7, 1, 16, 0, 1, 44, 9, 4, 0, 0, 0, 0, 0}), call}),
       refusal},
      {"chunks that overlap",
       join({words({7, 1, 16, 0, 1, 36, 9, 8, 0, 0, 1, 40, 9, 4, 0, 0, 0, 0, 0}), call}), refusal},
      {"a Read chunk over max_message",
       join({words({7, 1, 16, 0, 1, 40, 9, 1 << 20, 0, 0, 0, 0, 0}), call}), refusal},
      {"lengths that overflow",
       words({7, 1, 16, 1, 1, 0, 9, 0xffffffff, 0, 0, 1, 0, 9, 41, 0, 0, 0, 0, 0}), refusal},
      {"an RPC header that is cut off", words({7, 1, 16, 0, 0, 0, 0, 7, 0, 2, 1}), garbage_args},
      {"a credential of 404 bytes",
       join({words({7, 1, 16, 0, 0, 0, 0, 7, 0, 2, 1, 1, 0, 1, 404}), Buffer(412)}), garbage_args},
      {"RPC version 3", words({7, 1, 16, 0, 0, 0, 0, 7, 0, 3, 1, 1, 0, 0, 0, 0, 0}),
       accepted({1, 0, 2, 2})},
      {"a reply that nobody waits for", join({words({7, 1, 16, 0, 0, 0, 0}), rpc_reply(7)}),
       silence},
  };
  for (const auto& [what, message, answer] : cases) {
    CAPTURE(what);
    bench.peer.send(message);
    if (!answer.empty()) {
      CHECK(bench.next().bytes == answer);
    }
    check_unharmed(bench);
  }

  CHECK(std::ranges::count(bench.ours.served, 7) == 0);
  bench.ours.answer(*bench.ours.held.front());
  CHECK(bench.next().payload == rpc_reply(50));
}

TEST_CASE("a chunk that its binding does not allow is not executed", "[fabric]") {
  Bench bench(Role::server);
  const auto [procedure, claimed, sent] = GENERATE(table<std::uint32_t, std::uint32_t, std::size_t>(
      {{echo_plain, 100, 100}, {echo_one, 100, 96}, {echo_one, 100, 104}, {echo_one, 101, 102}}));
  const Buffer head = rpc_call(7, described_program, 1, procedure, words({0, claimed}));
  wire::Header header = header_for(7);
  add_read_chunk(bench.peer, header, head.size(), noise(sent));
  bench.peer.send(header, head);
  CHECK(bench.next().payload == words({7, 1, 0, 0, 0, 4}));
  CHECK(bench.ours.served.empty());
}

TEST_CASE("max_message holds for an inline call too", "[fabric]") {
  Bench bench(Role::server, "max_message=1K");
  bench.peer.send(header_for(7), echo_call(7, noise(kib)));
  CHECK(bench.next().bytes == err_chunk(7));
  CHECK(bench.ours.served.empty());
}

TEST_CASE("a long call whose XIDs differ gets ERR_CHUNK", "[fabric]") {
  Bench bench(Role::server);
  wire::Header header = header_for(7, Procedure::nomsg);
  add_read_chunk(bench.peer, header, 0, null_call(8));
  bench.peer.send(header);
  CHECK(bench.next().bytes == err_chunk(7));
}

TEST_CASE("a grant is never zero, never above the option, and always has its Receives",
          "[fabric]") {
  Bench bench(Role::server, "credits=20");
  for (const auto& [wish, grant] : {std::pair{0U, 1U}, {5, 5}, {UINT32_MAX, 20}, {2, 2}}) {
    bench.peer.send(header_for(1, Procedure::msg, wish), null_call(1));
    CHECK(bench.next().header.credit == grant);
    CHECK((!bench.wiring.network || bench.wiring.network->receives_posted(Role::server) >= grant));
  }
  // The highest grant may still be in use.
  for (std::uint32_t xid = 0; xid < 20; ++xid) {
    bench.peer.send(header_for(xid), null_call(xid));
  }
  bench.wiring.until([&] { return bench.peer.inbox.size() == 20; });
}

TEST_CASE("a client may reuse the credits of a whole window of killed calls", "[fabric]") {
  constexpr std::uint32_t credits = 24;
  Bench bench(Role::server, "credits=24");
  const auto call = [&bench](std::uint32_t xid) {
    bench.peer.send(header_for(xid, Procedure::msg, credits), null_call(xid));
  };
  call(1000);
  REQUIRE(bench.next().header.credit == credits);

  bench.ours.hold = true;
  for (std::uint32_t sent = 0; sent < 4 * credits;) {
    for (std::uint32_t i = 0; i < credits; ++i) {
      call(sent++);
    }
    bench.wiring.until([&] { return bench.ours.held.size() == sent || bench.ours.ended; });
    bench.wiring.settle();
    REQUIRE_FALSE(bench.ours.ended);
  }
  for (std::uint32_t xid = 0; xid < 4 * credits; ++xid) {
    bench.ours.answer(*bench.ours.held.at(xid));
    CHECK(bench.next().payload == rpc_reply(xid));
  }
}

TEST_CASE("a client that overruns its credits loses its connection", "[fabric]") {
  // A client of this library says so, and never reuses a credit.
  const bool is_ours = GENERATE(false, true);
  const auto private_data =
      wire::PrivateData{.features = is_ours ? wire::Features::all : wire::Features::none}.encode();
  Bench bench(Role::server, "credits=2", join({private_data}));
  bench.ours.hold = true;
  for (std::uint32_t xid = 0; xid < (is_ours ? 3 : 9); ++xid) {
    bench.wiring.until([&] { return bench.ours.held.size() == xid; });
    bench.peer.send(header_for(xid), null_call(xid));
  }
  bench.wiring.until([&] { return static_cast<bool>(bench.ours.ended); });
  CHECK(bench.ours.ended.code == Errc::protocol_violation);
  CHECK(bench.ours.answer(*bench.ours.held.at(0)) == Errc::not_connected);
}

TEST_CASE("a dropped call gets RDMA_ERROR, but one of NFS ends the connection", "[fabric]") {
  Bench bench(Role::server);
  bench.ours.hold = true;
  const auto drop = [&bench](const Buffer& call) {
    bench.ours.held.clear();
    bench.peer.send(header_for(1), call);
    bench.wiring.until([&] { return !bench.ours.held.empty(); });
    bench.ours.connection.responder().drop(*bench.ours.held.front());
  };
  drop(null_call(1));
  CHECK(bench.next().bytes == err_chunk(1));
  drop(rpc_call(1, 100003, 3, 0));
  bench.wiring.until([&] { return bench.peer.closed; });
  CHECK(bench.peer.inbox.empty());
}

TEST_CASE("an answer that no handler gave is not left behind by a steady pass") {
  Bench bench(Role::server);
  protocol::Connection& connection = bench.ours.connection;
  connection.end_review();
  REQUIRE_FALSE(connection.needs_review());
  bench.peer.send(header_for(1), words({1, 0, 3, 400000, 1, 0, 0, 0, 0, 0}));
  CHECK(bench.next().payload == words({1, 1, 1, 0, 2, 2}));
  CHECK(connection.needs_review());
}

TEST_CASE("a steady pass leaves no credit that may be reused without its spare Receive") {
  // With some of these, the pool has no buffer beyond those that are owed.
  const auto grant = GENERATE(range(2U, 40U));
  const bool calls_back = GENERATE(false, true);
  Bench bench(Role::server);
  protocol::Connection& connection = bench.ours.connection;
  bench.peer.send(header_for(1, Procedure::msg, grant), null_call(1));
  REQUIRE(bench.next().header.credit == grant);
  bench.ours.hold = true;
  for (const std::uint32_t xid : {2, 3}) {
    bench.peer.send(header_for(xid, Procedure::msg, grant + 20), null_call(xid));
  }
  bench.wiring.settle();
  connection.end_review();
  REQUIRE_FALSE(connection.needs_review());

  const Buffer message = null_call(4);
  if (calls_back) {
    protocol::Call& call = bench.ours.calls.draft();
    call.message = Gather(message);
    call.short_reply = true;
    bench.ours.calls.submit(call);
    connection.requester().send_or_lend(call);
  } else {
    bench.ours.answer(*bench.ours.held.front());
  }
  connection.flush();
  CHECK_FALSE(connection.has_output());
}

}  // namespace rpcrdma::test
