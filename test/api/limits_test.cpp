// Limits, as a user of the C table meets them.
#include "support/lines.hpp"
#include "support/rig.hpp"

namespace rpcrdma::test {

TEST_CASE("a message of nearly 256 MiB passes with the default options") {
  constexpr std::size_t size = 256 * mib - kib;
  Rig rig;
  rig.listen();
  rig.hold = true;
  Buffer call = echo_call(1, {});
  store(call, call_header_size, static_cast<std::uint32_t>(size));
  store(call, call_header_size + word_size, static_cast<std::uint32_t>(size));
  call.resize(call.size() + size, std::byte{9});
  Result& result = rig.call(rig.connect(), std::move(call));
  rig.until([&] { return !rig.held.empty() || result.times_done != 0; });
  REQUIRE(result.times_done == 0);

  const Buffer head = rpc_reply(1);
  const Bytes arguments = Bytes(result.message).subspan(call_header_size + word_size);
  const std::array pieces{to_iovec(head), to_iovec(arguments)};
  const rpcrdma_message reply{pieces.data(), pieces.size(), nullptr};
  CHECK(
      same({static_cast<const std::byte*>(rig.held[0]->data), rig.held[0]->size}, result.message));
  REQUIRE(ops().reply(rig.held[0], &reply, [](void*, int) {}, nullptr) == 0);
  REQUIRE(rig.wait(result).error == 0);
  CHECK(same(Bytes(result.reply).subspan(head.size()), arguments));
}

TEST_CASE("the end that refuses a call logs the limit, and the other guesses none", "[fabric]") {
  const Lines lines(LOG_ERR);
  Rig rig;
  rig.listen("max_message=100K");
  rpcrdma_connection* connection = rig.connect("reply_size=8K,extensions=off");

  const Result& too_long = rig.wait(rig.call(connection, echo_call(1, noise(200 * kib))));
  CHECK(too_long.error == -EREMOTEIO);
  CHECK(too_long.error_text.find('`') == std::string::npos);
  CHECK(lines.saying("XID 0x00000001: a call of 204848 bytes is over `max_message`") == 1);

  const Result& no_room =
      rig.wait(rig.call(connection, echo_call(2, noise(9 * kib), unbound_program)));
  CHECK(no_room.error == -EREMOTEIO);
  CHECK_SAYS(no_room.error_text, "had room for a reply of 8192 bytes");
  CHECK(lines.saying("XID 0x00000002: its reply of 9244 bytes does not fit") == 1);
}

TEST_CASE("a connection that waits for memory sleeps until another gives it back", "[fabric]") {
  Rig rig;
  rig.listen("process_memory=2M,spin_us=0");
  rig.hold = true;
  const std::string options = "spin_us=0";
  rig.call(rig.connect(options), echo_call(1, noise(400 * kib)));
  rig.until([&] { return rig.held.size() == 1; });
  rig.accepted = nullptr;
  Result& waiting = rig.call(rig.connect(options), echo_call(2, noise(400 * kib)));
  rig.until([&] { return rig.accepted != nullptr && counter(rig.accepted, "memory_waits") == 1; });

  // The client's nudges and the pools' trimming are over after a few wake-ups.
  int wakes = 0;
  for (pollfd ready{ops().descriptor(rig.loop), POLLIN, 0};
       rig.again || ::poll(&ready, 1, 700) == 1;) {
    wakes += rig.again ? 0 : 1;
    REQUIRE(wakes < 30);
    rig.again = ops().poll(rig.loop) != 0;
  }
  CHECK(rig.held.size() == 1);

  rig.hold = false;
  Rig::answer(rig.held.front());
  CHECK((rig.wait(waiting).reply == echo_of(waiting.message)));
}

TEST_CASE("a reply that is counted makes further calls wait until it is released", "[fabric]") {
  Rig rig;
  rig.listen();
  rpcrdma_connection* connection = rig.connect("connection_memory=500K");
  const Buffer first = echo_call(1, noise(200 * kib));
  const iovec piece = to_iovec(first);
  rpcrdma_reply* held = nullptr;
  rpcrdma_call call{};
  call.message = {&piece, 1, nullptr};
  call.done = [](void* out, rpcrdma_reply* reply) { *static_cast<rpcrdma_reply**>(out) = reply; };
  call.context = static_cast<void*>(&held);
  call.flags = RPCRDMA_COUNT_REPLY;
  REQUIRE(ops().call(connection, &call, nullptr, nullptr) == 0);
  rig.until([&] { return held != nullptr; });

  Result& second = rig.call(connection, echo_call(2, noise(200 * kib)));
  rig.until([&] { return counter(connection, "memory_waits") == 1; });
  CHECK(counter(connection, "calls_sent") == 1);
  ops().release(held);
  CHECK((rig.wait(second).reply == echo_of(second.message)));
}

}  // namespace rpcrdma::test
