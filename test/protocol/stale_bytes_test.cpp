// No call carries, and no reply shows, bytes that belong to another call.
#include "support/catch.hpp"
#include "support/raw_peer.hpp"

namespace rpcrdma::test {
namespace {

constexpr std::uint32_t chunk_size = 64 * kib;
constexpr std::size_t half = chunk_size / 2;
constexpr std::byte secret{0x5e};

/// With AUTH_SYS. It asks for `chunk_size` bytes.
Buffer read_as(std::uint32_t uid, std::uint32_t xid, std::uint32_t program) {
  return words({xid, 0, 2, program, 1, echo_one, 1, 20, xid, 0, uid, uid, 0, 0, 0, chunk_size, 0});
}

/// A server that reports a whole result, and writes only the given ranges of it.
Outcome read_from_faulty_server(Bench& bench, const Buffer& call,
                                const std::vector<std::pair<std::size_t, std::size_t>>& ranges) {
  const Outcome& outcome = bench.ours.call(call);
  wire::Header header = bench.next().header;
  const Buffer head = rpc_reply(raw(header.xid), words({chunk_size}));
  Segment& chunk =
      header.has_reply_chunk ? header.reply_chunk.at(0) : header.write_list.at(0).at(0);
  const std::size_t start = header.has_reply_chunk ? head.size() : 0;
  if (header.has_reply_chunk) {
    header.procedure = wire::Procedure::nomsg;
    bench.peer.write(chunk, head);
  }
  const std::byte fill = raw(header.xid) == 1 ? secret : std::byte{1};
  for (const auto& [at, size] : ranges) {
    bench.peer.write({chunk.handle, to_length(size), chunk.offset + start + at},
                     Buffer(size, fill));
  }
  chunk.length = to_length(start + chunk_size);
  bench.peer.send(header, header.has_reply_chunk ? Bytes() : Bytes(head));
  bench.wiring.until([&outcome] { return outcome.times_finished != 0; });
  return outcome;
}

}  // namespace

TEST_CASE("a chunk that is only partly written shows nothing of another user", "[fabric]") {
  using Ranges = std::vector<std::pair<std::size_t, std::size_t>>;
  const std::uint32_t program = GENERATE(described_program, unbound_program);
  const auto [ranges, is_short] = GENERATE(table<Ranges, bool>({
      {Ranges(), true},
      {Ranges{{0, chunk_size - 1}}, true},
      {Ranges{{0, 100}, {half, half}}, true},
      {Ranges{{half, half}, {half, half}}, false},
  }));
  Bench bench(Role::client);
  const Outcome first =
      read_from_faulty_server(bench, read_as(1000, 1, program), {{0, chunk_size}});
  REQUIRE(std::ranges::count(first.reply, secret) == chunk_size);

  const Outcome second = read_from_faulty_server(bench, read_as(1001, 2, program), ranges);
  CHECK(std::ranges::count(second.reply, secret) == 0);
  if (is_short && bench.ours.endpoint()->properties().counts_access) {
    CHECK(second.error.code == Errc::bad_reply);
    CHECK_SAYS(second.error.text, "but wrote only");
  }

  const Outcome backwards =
      read_from_faulty_server(bench, read_as(1001, 3, program), {{half, half}, {0, half}});
  CHECK(Buffer(backwards.reply.end() - chunk_size, backwards.reply.end()) ==
        Buffer(chunk_size, std::byte{1}));
}

TEST_CASE("a pool block is cleared only when it passes to another caller") {
  memory::Budget budget(SIZE_MAX);
  const Options options = Options::parse("");
  memory::BulkPool pool(budget, options);
  const auto caller = [](std::uint32_t uid, std::uint32_t xid) {
    return memory::Caller{wire::digest_caller(Gather(read_as(uid, xid, described_program)))};
  };
  pool.get(chunk_size, caller(1000, 1))->bytes().back() = secret;
  CHECK(pool.get(chunk_size, caller(1000, 2))->bytes().back() == secret);
  CHECK(pool.get(chunk_size, caller(1001, 3))->bytes().back() == std::byte{});
  CHECK(pool.idle_bytes() == chunk_size);
}

TEST_CASE("pages that the kernel may still be sending are not used again") {
  Pair pair("retransmit=off", "", Wiring(sim::Device{.windows = false, .keeps_read_pages = true}));
  const Buffer call =
      rpc_call(1, described_program, 1, echo_one, join({words({0}), opaque(noise(mib))}));
  pair.server.hold = true;
  Outcome& lost = pair.client.call(Gather(call));
  pair.wiring.until([&] { return !pair.server.held.empty(); });
  CHECK_FALSE(pair.wiring.network->reaches(call));

  pair.server.connection.fail(Error(Errc::connection_lost));
  CHECK(pair.wait(lost).error.code == Errc::connection_lost);
  CHECK(pair.client.counters().bounced_unregistrable_bytes == mib);
  CHECK(pair.client.counters().pool_bytes == 0);
  pair.server.connection.responder().drop(*pair.server.held.front());
}

}  // namespace rpcrdma::test
