// The other tests mean little unless the simulated fabric objects to what hardware would.
#include "support/catch.hpp"
#include "support/raw_peer.hpp"

namespace rpcrdma::test {

using fabric::Opcode;
using sim::Fault;

TEST_CASE("the simulated fabric faults as a device does") {
  Wiring wiring(sim::Device{.max_reads = 2, .max_transfer = 200});
  RawPeer a({}, 2);
  RawPeer b({}, 2);
  wiring.connect(a, b);
  const Segment source = b.offer(noise(300));
  const Segment room = b.offer_room(100);
  const Segment some{source.handle, Length{100}, source.offset};
  wiring.settle();
  std::vector<Fault> expected;

  SECTION("but not at what is right") {
    const Bytes sink = a.read(some);
    a.write(room, noise(100, 2));
    a.send(noise(4 * kib), room.handle);
    wiring.settle();
    CHECK(std::ranges::equal(sink, noise(100)));
    CHECK(std::ranges::equal(b.written(room), noise(100, 2)));
    CHECK(b.inbox.at(0).invalidated == room.handle);
  }
  SECTION("a missing Receive") {
    for (int i = 0; i < 3; ++i) {
      a.send(noise(4));
    }
    expected = {Fault::no_receive};
  }
  SECTION("an oversize Send") {
    a.send(noise(4 * kib + 1));
    expected = {Fault::oversize_send};
  }
  SECTION("a dead key") {
    a.send(noise(4), room.handle);
    a.write(room, noise(4));
    expected = {Fault::dead_key};
  }
  SECTION("a Write without the right") {
    a.write(source, noise(4));
    expected = {Fault::no_access};
  }
  SECTION("a Read without the right") {
    a.read(room);
    expected = {Fault::no_access};
  }
  SECTION("a byte too far") {
    a.write(room, noise(101));
    expected = {Fault::out_of_bounds};
  }
  SECTION("more than the port carries at once") {
    a.read(source);
    expected = {Fault::too_long};
  }
  SECTION("a full send queue") {
    for (std::size_t i = 0; i <= fabric::min_send_depth; ++i) {
      a.write(room, noise(4));
    }
    expected = {Fault::queue_full};
  }
  SECTION("too many Reads") {
    for (int i = 0; i < 3; ++i) {
      a.read(some);
    }
    expected = {Fault::too_many_reads};
  }
  SECTION("a second invalidation") {
    a.send(noise(4), room.handle);
    wiring.settle();
    b.post({.opcode = Opcode::invalidate, .handle = room.handle, .window = b.last_window()});
    expected = {Fault::second_invalidation};
  }
  SECTION("memory that is not registered") {
    static Buffer loose(4);
    a.post({.opcode = Opcode::send, .local = loose});
    expected = {Fault::bad_local_key};
  }

  wiring.settle();
  CHECK(wiring.network->faults == expected);
  CHECK(a.closed == !expected.empty());
  CHECK(b.closed == !expected.empty());
}

}  // namespace rpcrdma::test
