// Any message that is reduced, in any legal way, is rebuilt to the same bytes.
#include <rapidcheck.h>

#include "support/catch.hpp"
#include "support/raw_peer.hpp"

namespace rpcrdma::test {
namespace {

std::size_t any_below(std::size_t bound) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::size_t>(0, bound));
}

bool maybe() {
  return any_below(2) == 1;
}

Buffer any_item() {
  return noise(any_below(std::array{8, 1100, 4200, 70'000}[any_below(4)]),
               static_cast<std::uint32_t>(any_below(1000)));
}

std::vector<Bytes> any_cuts(Bytes bytes, std::size_t most) {
  std::vector<Bytes> parts;
  for (std::size_t cuts = any_below(most); cuts != 0; --cuts) {
    parts.push_back(bytes.first(any_below(bytes.size() + 1)));
    bytes = bytes.subspan(parts.back().size());
  }
  parts.push_back(bytes);
  return parts;
}

struct Message {
  Buffer first = any_item();
  Buffer second = any_item();
  Buffer whole =
      rpc_call(5, described_program, 1, echo_two,
               join({words({static_cast<std::uint32_t>(std::max(first.size(), second.size())), 0}),
                     opaque(first), words({7}), opaque(second), words({8})}));
};

void offer_reads(RawPeer& peer, wire::Header& header, std::size_t position, Bytes bytes) {
  for (const Bytes part : any_cuts(bytes, 5)) {
    header.read_list.push_back({static_cast<std::uint32_t>(position), peer.offer(part)});
  }
}

wire::Chunk any_room(RawPeer& peer, std::size_t size) {
  wire::Chunk chunk;
  const Buffer room(size + any_below(9));
  for (const Bytes part : any_cuts(room, 5)) {
    chunk.push_back(peer.offer_room(part.size()));
  }
  return chunk;
}

Buffer written(const RawPeer& peer, const wire::Chunk& echoed) {
  Buffer all;
  for (const Segment& segment : echoed) {
    all = join({all, peer.written(segment).first(to_size(segment.length))});
  }
  return all;
}

void through_our_client() {
  std::string options = std::array{"inline=1K", "inline=4K", "inline=16K"}[any_below(3)];
  options += std::array{",bounce=auto", ",bounce=on", ",bounce=off"}[any_below(3)];
  Pair pair(options, options, Wiring(sim::Device{.windows = maybe()}));
  pair.server.copy_replies = maybe();
  const Buffer call = maybe()
                          ? Message().whole
                          : echo_call(5, any_item(), maybe() ? described_program : unbound_program);
  std::list<Buffer> pieces;
  Gather scattered;
  for (const Bytes part : any_cuts(call, 40)) {
    scattered.append(pieces.emplace_back(join({part})));
  }
  Buffer result(maybe() ? call.size() : 0);
  const Outcome& outcome = pair.wait(pair.client.call(scattered, {.result = result}));
  RC_ASSERT(outcome.error.text.empty());
  RC_ASSERT(same(outcome.reply, echo_of(call)));
}

void through_any_layout() {
  Bench bench(Role::server, "", hex("f6ab0e18 01 00 03 03"),
              Wiring(sim::Device{.send_depth = 256}));
  RawPeer& peer = bench.peer;
  const Message message;
  wire::Header header = header_for(5);
  Buffer stream;
  std::size_t at = 0;
  for (std::size_t position = call_header_size + 12;
       const Buffer* item : {&message.first, &message.second}) {
    if (maybe()) {
      offer_reads(
          peer, header, position,
          Bytes(message.whole).subspan(position, maybe() ? item->size() : padded(item->size())));
      stream = join({stream, Bytes(message.whole).subspan(at, position - at)});
      at = position + padded(item->size());
    }
    position += padded(item->size()) + 8;
  }
  stream = join({stream, Bytes(message.whole).subspan(at)});
  if (stream.size() > 3000 || maybe()) {
    header.procedure = wire::Procedure::nomsg;
    offer_reads(peer, header, 0, std::exchange(stream, {}));
  }
  for (const Buffer* item : {&message.first, &message.second}) {
    header.write_list.push_back(maybe() ? any_room(peer, item->size()) : wire::Chunk());
  }
  header.has_reply_chunk = true;
  header.reply_chunk = any_room(peer, message.whole.size());
  peer.send(header, stream);

  const auto reply = bench.next();
  RC_ASSERT(reply.header.write_list.size() == 2U);
  Buffer rebuilt = join({reply.payload, written(peer, reply.header.reply_chunk)});
  for (std::size_t position = reply_header_size + 4;
       const wire::Chunk& chunk : reply.header.write_list) {
    const std::size_t size = load<std::uint32_t>(rebuilt, position);
    position += word_size;
    if (!chunk.empty()) {
      rebuilt = join({Bytes(rebuilt).first(position), written(peer, chunk), padding_for(size),
                      Bytes(rebuilt).subspan(position)});
    }
    position += padded(size) + word_size;
  }
  RC_ASSERT(same(rebuilt, echo_of(message.whole)));
}

}  // namespace

TEST_CASE("whatever our client reduces comes back as the same bytes") {
  CHECK(rc::check(through_our_client));
}

TEST_CASE("our server rebuilds a call from any layout, and reduces its reply into any") {
  CHECK(rc::check(through_any_layout));
}

}  // namespace rpcrdma::test
