// The built-in fabric against a plain socket that speaks bytes from the RFCs.
#include "fabric/iwarp/iwarp.hpp"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include "base/descriptor.hpp"
#include "support/catch.hpp"
#include "support/raw_peer.hpp"

namespace rpcrdma::test {
namespace {

using namespace std::chrono_literals;

Buffer text(std::string_view letters) {
  return join({std::as_bytes(std::span(letters))});
}

Buffer request(std::string_view rest) {
  return join({text("MPA ID Req Frame"), hex(rest)});
}

Buffer reply(std::string_view rest) {
  return join({text("MPA ID Rep Frame"), hex(rest)});
}

/// Bit by bit, so that it owes nothing to the code under test.
Buffer fpdu(Bytes segment) {
  Buffer out = join({Bytes(words({static_cast<std::uint32_t>(segment.size())})).last(2), segment});
  out.resize(padded(out.size()));
  std::uint32_t crc = UINT32_MAX;
  for (const std::byte byte : out) {
    crc ^= std::to_integer<std::uint32_t>(byte);
    for (int bit = 0; bit < 8; ++bit) {
      crc = crc >> 1 ^ ((crc & 1) != 0 ? 0x82f63b78 : 0);
    }
  }
  return join({out, words({__builtin_bswap32(~crc)})});
}

Buffer untagged(std::string_view control, std::uint32_t stag, std::uint32_t queue,
                std::uint32_t msn, std::uint32_t offset, Bytes payload = {}) {
  return fpdu(join({hex(control), words({stag, queue, msn, offset}), payload}));
}

Buffer tagged(std::string_view control, Handle stag, std::uint64_t offset, Bytes payload) {
  return fpdu(join({hex(control),
                    words({raw(stag), static_cast<std::uint32_t>(offset >> 32),
                           static_cast<std::uint32_t>(offset)}),
                    payload}));
}

Buffer read_request(std::uint32_t msn, Handle source, std::uint32_t size, std::uint32_t high,
                    std::uint32_t low) {
  return untagged("4141", 0, 1, msn, 0, words({0x77, 0, 0x100, size, raw(source), high, low}));
}

/// Our endpoint in `role`, and the socket at the other end.
struct Line {
  explicit Line(Role role, bool crc = true) {
    const Address loopback = resolve("127.0.0.1", 0).front();
    socket = Descriptor(::socket(AF_INET, SOCK_STREAM, 0), "socket");
    if (role == Role::server) {
      const auto listener = fabric::iwarp::listen(loopback, {8, crc});
      REQUIRE(::connect(socket.get(), listener->address().get(), loopback.size()) == 0);
      ours.attach(listener->accept());
    } else {
      REQUIRE(::bind(socket.get(), loopback.get(), loopback.size()) == 0);
      REQUIRE(::listen(socket.get(), 1) == 0);
      ours.attach(fabric::iwarp::dial(Address::of_socket(socket.get()), std::nullopt, {8, crc}));
      socket = Descriptor(::accept4(socket.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept");
    }
    const int on = 1;
    ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  }

  void send(Bytes bytes) {
    REQUIRE(::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes));
    while (ours.step()) {
    }
  }

  /// `size` bytes, or fewer if the stream ends or stays silent for `patience`.
  Buffer receive(std::size_t size, Duration patience = 10s) {
    Buffer bytes(size);
    std::size_t have = 0;
    const auto deadline = std::chrono::steady_clock::now() + patience;
    for (ssize_t got = -1;
         have < size && got != 0 && std::chrono::steady_clock::now() < deadline;) {
      ours.step();
      got = ::recv(socket.get(), &bytes[have], size - have, MSG_DONTWAIT);
      have += static_cast<std::size_t>(std::max<ssize_t>(got, 0));
    }
    bytes.resize(have);
    return bytes;
  }

  void expect(const Buffer& bytes) { CHECK(receive(bytes.size()) == bytes); }

  void open() {
    send(request("50 02 0004 0080 0080"));
    expect(reply("50 02 0004 0080 0080"));
  }

  RawPeer ours{{}, 2};
  Descriptor socket;
};

}  // namespace

TEST_CASE("the first Send is that of RFC 5044's example, without markers") {
  Line line(Role::client);
  line.expect(request("50 02 0004 8080 8080"));
  line.send(reply("50 02 0004 0004 0000"));
  REQUIRE(line.ours.is_up());
  CHECK(line.ours.endpoint()->properties().max_reads == 4);
  line.ours.send(Buffer(24));
  const Buffer expected =
      join({hex("002a 4143 00000000 00000000 00000001 00000000"), Buffer(24), hex("b7243ec3")});
  line.expect(expected);
  CHECK(untagged("4143", 0, 0, 1, 0, Buffer(24)) == expected);
}

TEST_CASE("an initiator offers peer-to-peer mode, and says at once that it is ready") {
  Line line(Role::client);
  line.expect(request("50 02 0004 8080 8080"));
  const Buffer rtr = tagged("c140", Handle{1}, 0, {});
  SECTION("to a responder that takes a Write") {
    line.send(reply("50 02 0004 8001 8004"));
    line.expect(rtr);
    // Linux's siw may have missed it.
    line.ours.endpoint()->nudge();
    line.ours.endpoint()->nudge();
    line.ours.send(noise(5));
    line.expect(join({rtr, untagged("4143", 0, 0, 1, 0, noise(5))}));
  }
  SECTION("to Chelsio's, which names a Read whatever was offered") {
    line.send(reply("50 02 0004 8001 4004"));
    line.expect(rtr);
    CHECK(line.ours.is_up());
  }
  SECTION("but not to one that takes only a Send") {
    line.send(reply("50 02 0004 c001 0004"));
    line.expect(untagged("4147", 0, 2, 1, 0, hex("20070000")));
    CHECK_SAYS(line.ours.endpoint()->error().text, "ready-to-receive");
  }
}

TEST_CASE("a responder answers each kind of MPA request in kind") {
  const auto [asked, answer] = GENERATE(table<std::string, std::string>({
      {"00 01 0000", "00 01 0000"},
      {"40 01 0002 abcd", "40 01 0000"},
      {"0f 02 0000", "00 02 0000"},
      {"10 02 000c 0080 0000 f6ab0e1801010303", "10 02 0004 0000 0080"},
      {"10 02 0004 0002 0400", "10 02 0004 0080 0002"},
      {"10 02 0004 3fff 3fff", "10 02 0004 3fff 3fff"},
      {"10 02 0004 0001 c001", "10 02 0004 0001 0001"},
      {"10 02 0004 c001 c001", "10 02 0004 8001 8001"},
      {"10 02 0004 8001 4000", "10 02 0004 8001 4001"},
      {"10 02 0004 c001 0001", "10 02 0004 c001 0001"},
      {"10 02 0004 8001 0001", "10 02 0004 8001 8001"},
      {"80 01 0000", "20 01 0000"},
  }));
  CAPTURE(asked);
  Line line(Role::server, false);
  for (const std::byte& byte : request(asked)) {
    line.send({&byte, 1});
  }
  line.expect(reply(answer));
  CHECK(line.ours.closed == asked.starts_with("80"));
}

TEST_CASE("what is no MPA request is met with silence") {
  Line line(Role::server);
  line.send(GENERATE(text("GET /"), reply("00 01 0000"), request("00 03 0000"),
                     request("00 01 0201"), request("10 02 0002 0000")));
  CHECK(line.receive(1).empty());
  CHECK(line.ours.endpoint()->error().code == Errc::protocol_violation);
}

TEST_CASE("an initiator says why a reply will not do") {
  const auto [answer, code] = GENERATE(table<Buffer, Errc>({
      {reply("30 02 0004 0000 0000"), Errc::rejected},
      {reply("90 02 0004 0000 0000"), Errc::protocol_violation},
      {reply("10 02 0004 0000 0081"), Errc::protocol_violation},
      {text("SSH-2.0-"), Errc::protocol_violation},
  }));
  Line line(Role::client);
  line.receive(24);
  line.send(answer);
  CHECK(line.ours.closed);
  CHECK(line.ours.endpoint()->error().code == code);
}

TEST_CASE("a responder waits for the first FPDU, which may only say that the peer is ready") {
  const auto [flags, rtr] = GENERATE(table<std::string, Buffer>({
      {"c001 0001", untagged("4143", 0, 0, 1, 0)},
      {"8001 8001", tagged("c140", Handle{1}, 0, {})},
  }));
  Line line(Role::server);
  line.send(request("50 02 0004" + flags));
  line.receive(24);
  line.ours.send(noise(5));
  CHECK(line.receive(1, 20ms).empty());
  line.send(rtr);
  line.expect(untagged("4143", 0, 0, 1, 0, noise(5)));
  CHECK(line.ours.inbox.empty());
}

TEST_CASE("FPDUs are found however TCP cuts the stream") {
  const std::size_t step = GENERATE(1U, 7U, 1448U, 100'000U);
  Line line(Role::server);
  line.open();
  const Buffer data = noise(66'001);
  const Segment room = line.ours.offer_room(data.size());
  const Buffer stream = join({
      tagged("8140", room.handle, 0, Bytes(data).first(65'521)),
      untagged("0146", raw(room.handle), 0, 1, 0, Bytes(data).first(3)),
      tagged("c140", room.handle, 65'521, Bytes(data).subspan(65'521)),
      untagged("4146", raw(room.handle), 0, 1, 3, Bytes(data).subspan(3, 98)),
      untagged("4145", 0xdead, 0, 2, 0),
  });
  for (std::size_t at = 0; at < stream.size(); at += step) {
    line.send(Bytes(stream).subspan(at, std::min(step, stream.size() - at)));
  }
  line.receive(1, 20ms);
  REQUIRE(line.ours.inbox.size() == 2);
  CHECK(std::ranges::equal(line.ours.written(room), data));
  CHECK(line.ours.inbox[0].bytes == noise(101));
  CHECK(line.ours.inbox[0].invalidated == room.handle);
  CHECK(line.ours.inbox[1].bytes.empty());
  CHECK_FALSE(line.ours.inbox[1].invalidated);
}

TEST_CASE("a full socket keeps Work in order, and none is done before the socket has taken it") {
  const std::uint32_t sends_for_each_write = GENERATE(3U, 1000U);
  Line line(Role::server);
  line.open();
  line.send(untagged("4143", 0, 0, 1, 0));
  fabric::Endpoint& ours = *line.ours.endpoint();
  const int socket = ours.descriptors().front();
  const int least = 1;
  REQUIRE(::setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &least, sizeof least) == 0);

  Buffer data = noise(3001);
  Buffer expected;
  std::vector<std::size_t> ends{0};
  const auto post = [&](fabric::Work work, Bytes on_wire) {
    ours.post({&work, 1});
    expected.insert(expected.end(), on_wire.begin(), on_wire.end());
    ends.push_back(expected.size());
  };
  std::uint64_t done = 0;
  for (std::uint32_t msn = 1; msn <= 2000; ++msn) {
    const MutableBytes payload = MutableBytes(data).first(msn % 1000);
    post({.local = payload}, untagged("4143", 0, 0, msn, 0, payload));
    if (msn % sends_for_each_write == 0) {
      post({.opcode = fabric::Opcode::write, .handle = Handle{msn}, .local = data},
           tagged("c140", Handle{msn}, 0, data));
    }
    std::array<fabric::Completion, 4> completions;
    for (const fabric::Completion& each : std::span(completions).first(ours.poll(completions))) {
      done = each.event == fabric::Event::done ? each.count : done;
    }
    int unacknowledged = 0;
    int arrived = 0;
    ::ioctl(socket, SIOCOUTQ, &unacknowledged);
    ::ioctl(line.socket.get(), SIOCINQ, &arrived);
    REQUIRE(ends.at(done) <= static_cast<std::size_t>(unacknowledged + arrived));
  }
  CHECK(done > 0);
  CHECK(done < ends.size() - 1);
  const int plenty = 4 * mib;
  ::setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &plenty, sizeof plenty);
  CHECK((line.receive(expected.size(), 60s) == expected));
}

TEST_CASE("Read Requests are answered in order, an empty one without a check") {
  Line line(Role::server);
  line.open();
  const Segment source = line.ours.offer(noise(50));
  line.send(join({read_request(1, source.handle, 9, 0, 41), read_request(2, Handle{5}, 0, 7, 7)}));
  line.expect(tagged("c142", Handle{0x77}, 0x100, Bytes(noise(50)).last(9)));
  line.expect(tagged("c142", Handle{0x77}, 0x100, {}));
}

TEST_CASE("each violation draws its Terminate, and touches no memory") {
  using Make = Buffer (*)(Handle room, Handle source);
  const auto [cause, make] = GENERATE(table<std::string, Make>({
      {"1100c0", [](Handle room, Handle) { return tagged("c140", Handle{raw(room) ^ 0x8000'0000}, 0, noise(4)); }},
      {"1101c0", [](Handle room, Handle) { return tagged("c140", room, 97, noise(4)); }},
      {"1103c0", [](Handle room, Handle) { return tagged("c140", room, UINT64_MAX - 1, noise(4)); }},
      {"0102c0", [](Handle, Handle source) { return tagged("c140", source, 0, noise(4)); }},
      {"1104c0", [](Handle room, Handle) { return tagged("c240", room, 0, noise(4)); }},
      {"0205c0", [](Handle room, Handle) { return tagged("c100", room, 0, noise(4)); }},
      {"0206c0", [](Handle room, Handle) { return tagged("c143", room, 0, noise(4)); }},
      {"0206c0", [](Handle room, Handle) { return tagged("c142", room, 0, noise(4)); }},
      {"0206c0", [](Handle, Handle) { return untagged("4148", 0, 0, 1, 0); }},
      {"0206c0", [](Handle, Handle) { return untagged("4143", 0, 1, 1, 0); }},
      {"1201c0", [](Handle, Handle) { return untagged("4143", 0, 3, 1, 0); }},
      {"1203c0", [](Handle, Handle) { return untagged("4143", 0, 0, 2, 0); }},
      {"1204c0", [](Handle, Handle) { return untagged("4143", 0, 0, 1, 4); }},
      {"1205c0", [](Handle, Handle) { return untagged("4143", 0, 0, 1, 0, noise(4097)); }},
      {"1206c0", [](Handle, Handle) { return untagged("4043", 0, 0, 1, 0); }},
      {"1202c0", [](Handle, Handle) { return join({untagged("4143", 0, 0, 1, 0), untagged("4143", 0, 0, 2, 0), untagged("4143", 0, 0, 3, 0)}); }},
      {"0109c0", [](Handle, Handle) { return untagged("4144", 0, 0, 1, 0); }},
      {"1100c0", [](Handle room, Handle) { return join({untagged("4144", raw(room), 0, 1, 0), tagged("c140", room, 0, noise(4))}); }},
      {"0100e0", [](Handle, Handle) { return read_request(1, Handle{}, 4, 0, 0); }},
      {"0101e0", [](Handle, Handle source) { return read_request(1, source, 101, 0, 0); }},
      {"0102e0", [](Handle room, Handle) { return read_request(1, room, 4, 0, 0); }},
      {"0104e0", [](Handle, Handle source) { return read_request(1, source, 4, UINT32_MAX, UINT32_MAX); }},
      {"02ffc0", [](Handle, Handle) { return untagged("4141", 0, 1, 1, 0, noise(24)); }},
      {"200300", [](Handle, Handle) { return fpdu(hex("4143 0000")); }},
      {"200200", [](Handle room, Handle) {
         Buffer damaged = tagged("c140", room, 0, noise(8));
         damaged[20] ^= std::byte{1};
         return damaged;
       }},
  }));
  CAPTURE(cause);
  Line line(Role::server);
  line.open();
  const Segment room = line.ours.offer_room(100);
  const Segment source = line.ours.offer(noise(100));
  line.send(make(room.handle, source.handle));

  const Buffer answer = line.receive(200);
  REQUIRE(answer.size() >= 28);
  const Bytes payload = Bytes(answer).subspan(20, load<std::uint16_t>(answer) - 18U);
  CHECK(answer == untagged("4147", 0, 2, 1, 0, payload));
  CHECK(join({payload.first(3)}) == hex(cause));
  CHECK(line.ours.closed);
  CHECK(std::ranges::count(line.ours.written(room), std::byte{0xee}) == 100);
  CHECK(std::ranges::equal(line.ours.written(source), noise(100)));
}

TEST_CASE("a long FPDU with a wrong CRC is never followed by a completion") {
  Line line(Role::server);
  line.open();
  const Segment room = line.ours.offer_room(30'000);
  Buffer damaged = tagged("c140", room.handle, 0, noise(30'000));
  damaged[20'000] ^= std::byte{1};
  line.send(join({damaged, untagged("4143", 0, 0, 1, 0)}));
  line.receive(100);
  CHECK(line.ours.inbox.empty());
  CHECK_SAYS(line.ours.endpoint()->error().text, "wrong CRC");
}

TEST_CASE("a Read Response has to be the one that was asked for") {
  const auto [flip, offset, size] = GENERATE(table<std::uint32_t, std::uint64_t, std::size_t>(
      {{0, 0, 40}, {1, 0, 40}, {0, 4, 36}, {0, 0, 36}, {0, 0, 44}}));
  Line line(Role::server);
  line.open();
  line.send(untagged("4143", 0, 0, 1, 0));
  const Bytes sink = line.ours.read({Handle{9}, Length{40}, 0x1'0000'0000});
  const Buffer asked = line.receive(52);
  const auto stag = load<std::uint32_t>(asked, 20);
  CHECK(asked == untagged("4141", 0, 1, 1, 0, words({stag, 0, 0, 40, 9, 1, 0})));
  line.send(tagged("c142", Handle{stag ^ flip}, offset, noise(size)));
  const bool right = flip == 0 && size == 40;
  CHECK(line.ours.closed != right);
  CHECK(std::ranges::equal(sink, right ? noise(40) : Buffer(40)));
}

TEST_CASE("memory that is revoked in mid-FPDU is not touched again") {
  Line line(Role::server);
  line.open();
  const Segment room = line.ours.offer_room(20'000);
  const Buffer write = tagged("c140", room.handle, 0, Buffer(20'000));
  line.send(Bytes(write).first(10'016));
  line.ours.last_window()->invalidate_now();
  line.send(Bytes(write).subspan(10'016));
  CHECK(line.ours.closed);
  CHECK(std::ranges::count(line.ours.written(room), std::byte{0xee}) == 10'000);
}

TEST_CASE("a peer that asks for more Reads than were agreed, and takes none, is cut off") {
  Line line(Role::server);
  line.open();
  const Segment source = line.ours.offer(Buffer(mib));
  for (std::uint32_t msn = 1; msn <= 200 && !line.ours.closed; ++msn) {
    line.send(read_request(msn, source.handle, mib, 0, 0));
  }
  CHECK_SAYS(line.ours.endpoint()->error().text, "more Reads than were agreed");
}

TEST_CASE("the peer's Terminate is reported, and not answered") {
  Line line(Role::server);
  line.open();
  line.send(untagged("4147", 0, 2, 1, 0, hex("12020000")));
  CHECK(line.receive(1).empty());
  CHECK_SAYS(line.ours.endpoint()->error().text, "a Send without a credit");
}

}  // namespace rpcrdma::test
