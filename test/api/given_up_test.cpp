// What may still arrive, or be served, once a connection has been given up.
#include <netinet/in.h>

#include <optional>
#include <thread>

#include "support/lines.hpp"
#include "support/rig.hpp"

namespace rpcrdma::test {
namespace {

using namespace std::chrono_literals;

/// While this lives, one socket of the built-in fabric gets no packet, as if its host were cut off.
class Outage : Immovable {
 public:
  explicit Outage(rpcrdma_connection* connection) {
    const rpcrdma_info& info = *ops().info(connection);
    while (Address::of_socket(socket_).port() != Address(info.local).port() ||
           Address::of_peer(socket_).port() != Address(info.peer).port()) {
      REQUIRE(++socket_ < 1024);
    }
    REQUIRE(set_least_ttl(255) == 0);
  }
  ~Outage() { set_least_ttl(0); }

  [[nodiscard]] int socket() const { return socket_; }

 private:
  int set_least_ttl(int ttl) const {
    return ::setsockopt(socket_, IPPROTO_IP, IP_MINTTL, &ttl, sizeof ttl);
  }

  int socket_ = 0;
};

/// A server and a client with a loop each, so that either can stand still.
struct Ends {
  Ends(const std::string& server_options, const std::string& client_options) {
    server.listen(server_options);
    client.address = server.address;
    connection = client.connect(client_options);
    const Result& first = client.call(connection, null_call(100));
    until([&first] { return first.times_done != 0; });
    REQUIRE(first.error == 0);
    server.hold = true;
  }

  void until(const std::function<bool()>& condition) const {
    for (const auto end = std::chrono::steady_clock::now() + 60s; !condition();) {
      REQUIRE(std::chrono::steady_clock::now() < end);
      ops().poll(server.loop);
      ops().poll(client.loop);
      std::this_thread::sleep_for(200us);
    }
  }

  Rig server;
  Rig client;
  rpcrdma_connection* connection = nullptr;
};

}  // namespace

TEST_CASE("a connection that was given up delivers no call when the network heals") {
  Ends ends("", "probe_interval=100ms,stall_timeout=100ms,retransmit=off");
  pollfd arrival{-1, POLLIN, 0};
  {
    const Outage outage(ends.server.accepted);
    arrival.fd = outage.socket();
    ends.client.again = true;
    CHECK(ends.client.wait(ends.client.call(ends.connection, echo_call(1, noise(100)))).error ==
          -ECONNRESET);
  }
  // TCP would have sent it again within this time.
  std::byte first{};
  CHECK((::poll(&arrival, 1, 2000) == 0 || ::recv(arrival.fd, &first, 1, MSG_PEEK) <= 0));
}

TEST_CASE("a server starts no call of a client that has hung up", "[fabric]") {
  Ends ends("", "");
  for (std::uint32_t xid = 0; xid < 10; ++xid) {
    ends.client.call(ends.connection, echo_call(xid, noise(100)));
  }
  const std::ptrdiff_t descriptors = open_descriptors();
  ops().flush(ends.client.loop);
  std::this_thread::sleep_for(100ms);
  ops().close(ends.connection);
  ends.client.again = true;
  ends.client.until([&] { return open_descriptors() < descriptors; });
  std::this_thread::sleep_for(500ms);

  const std::ptrdiff_t without_client = open_descriptors();
  ends.server.again = true;
  ends.server.until([&] { return open_descriptors() < without_client; });
  CHECK(ends.server.held.empty());
}

TEST_CASE("cancelling one call does not send the next", "[fabric]") {
  Ends ends("", "credits=1,spin_us=0");
  const Result& first = ends.client.call(ends.connection, null_call(1));
  const Result& second = ends.client.call(ends.connection, null_call(2));
  ends.until([&] { return !ends.server.held.empty(); });
  while (ops().poll(ends.client.loop) != 0) {
  }
  Rig::answer(ends.server.held.front());
  ops().flush(ends.server.loop);
  std::this_thread::sleep_for(50ms);
  ops().cancel(first.handle);
  ops().cancel(second.handle);
  CHECK(counter(ends.connection, "calls_sent") == 2);  // with the one that Ends made
}

TEST_CASE("a server drops a client whose host dies with a reply unacknowledged") {
  const Lines lines(LOG_INFO);
  Ends ends("stall_timeout=300ms,probe_interval=0", "");
  ends.client.call(ends.connection, null_call(1));
  ends.until([&] { return !ends.server.held.empty(); });
  const Outage outage(ends.connection);
  Rig::answer(ends.server.held.front());
  ends.server.again = true;
  ends.server.until([&] { return lines.saying("timed out") != 0; });
  CHECK(lines.saying("the connection was lost") == 1);
}

// The next two need a client on siw, and a server on the built-in fabric whose socket is in sight.

TEST_CASE("a call that timed out carries only the bytes that it was given", "[.siw]") {
  Ends ends("fabric=iwarp,crc=off", "fabric=verbs");
  const Buffer given = echo_call(1, noise(64 * kib));
  Result& call = ends.client.call(ends.connection, given, 2s);
  ops().flush(ends.client.loop);
  // The server asks for the data, and then stands still while siw sends it.
  ends.server.again = true;
  ends.server.until([&] { return counter(ends.server.accepted, "read_chunk_bytes") != 0; });
  REQUIRE(ends.server.held.empty());
  ends.client.again = true;
  REQUIRE(ends.client.wait(call).error == -ETIMEDOUT);

  std::ranges::fill(call.message, std::byte{'B'});
  ends.until([&] { return !ends.server.held.empty(); });
  const rpcrdma_request& request = *ends.server.held.front();
  CHECK(same({static_cast<const std::byte*>(request.data), request.size}, given));
}

TEST_CASE("siw delivers no call after it has been reported as failed", "[.siw]") {
  Ends ends("fabric=iwarp", "fabric=verbs,probe_interval=200ms,stall_timeout=200ms,retransmit=off");
  std::optional<Outage> outage(std::in_place, ends.server.accepted);
  const int socket = outage->socket();
  const Result& call = ends.client.call(ends.connection, echo_call(1, noise(100)));
  // Without the right to reset siw's socket, the call cannot fail before the network has healed.
  for (const auto end = std::chrono::steady_clock::now() + 2s; call.times_done == 0;) {
    ops().poll(ends.client.loop);
    std::this_thread::sleep_for(1ms);
    if (std::chrono::steady_clock::now() > end) {
      outage.reset();
    }
  }
  CHECK(call.error == -ECONNRESET);

  const auto arrived = [socket] {
    std::array<std::byte, 4 * kib> bytes{};
    return std::max<ssize_t>(::recv(socket, bytes.data(), bytes.size(), MSG_PEEK), 0);
  };
  const ssize_t before = arrived();
  outage.reset();
  std::this_thread::sleep_for(4s);
  CHECK(arrived() == before);
}

}  // namespace rpcrdma::test
