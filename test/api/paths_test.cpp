// A client with several paths: failover, order, and what a server makes of its identity.
#include <thread>

#include "support/lines.hpp"
#include "support/rig.hpp"

namespace rpcrdma::test {
namespace {

using namespace std::chrono_literals;

/// For showing that something does not happen.
void poll_for(Rig& rig, Duration time) {
  for (const auto end = std::chrono::steady_clock::now() + time;
       std::chrono::steady_clock::now() < end;) {
    if (ops().poll(rig.loop) == 0) {
      std::this_thread::sleep_for(1ms);
    }
  }
  rig.again = true;
}

/// Returns once every path has had a reply, and so has all its credits.
rpcrdma_connection* connect_paths(Rig& rig, const std::string& options) {
  rpcrdma_connection* client = rig.connect(options);
  REQUIRE(client != nullptr);
  rig.until([&] { return rig.connects != 0 && ops().info(client)->connecting == 0; });
  for (std::uint32_t xid = 1000; xid < 1004; ++xid) {
    REQUIRE(rig.wait(rig.call(client, null_call(xid))).error == 0);
  }
  return client;
}

void answer_held(Rig& rig) {
  rig.hold = false;
  std::ranges::for_each(std::exchange(rig.held, {}), Rig::answer);
  rig.again = true;
}

/// A second address of `rig`'s server, which can be closed alone.
rpcrdma_listener* listen_beside(Rig& rig) {
  const rpcrdma_handlers handlers{nullptr, nullptr, Rig::on_request, &rig};
  const std::string address = "127.0.0.2:" + std::to_string(rig.port);
  rpcrdma_listener* listener = nullptr;
  REQUIRE(ops().listen(rig.loop, address.c_str(), "", &handlers, &listener, nullptr) == 0);
  return listener;
}

}  // namespace

TEST_CASE("the calls of a lost path go on by another, and the path is used again when it is back") {
  Rig rig;
  rig.listen();
  rpcrdma_listener* second = listen_beside(rig);
  rpcrdma_connection* client = connect_paths(rig, "addresses=127.0.0.2");
  CHECK(counter(client, "path1_replies_received") == 2);

  rig.hold = true;
  std::vector<Result*> calls;
  for (std::uint32_t xid = 0; xid < 8; ++xid) {
    calls.push_back(&rig.call(client, echo_call(xid, noise(20'000, xid + 1))));
  }
  rig.until([&] { return rig.held.size() == calls.size(); });
  ops().listener_close(second);
  answer_held(rig);
  for (Result* call : calls) {
    CHECK(rig.wait(*call).reply == echo_of(call->message));
  }
  CHECK(counter(client, "retransmits") == 4);

  listen_beside(rig);
  const std::uint64_t before = counter(client, "path1_replies_received");
  for (std::uint32_t xid = 100; counter(client, "path1_replies_received") < before + 10; ++xid) {
    REQUIRE(xid < 5000);
    REQUIRE(rig.wait(rig.call(client, null_call(xid))).error == 0);
    poll_for(rig, 1ms);
  }
  CHECK(Address(ops().info(client)->peer).port() == rig.port);
}

TEST_CASE("an address that nobody listens on costs no call") {
  Rig rig;
  rig.listen();
  rpcrdma_connection* client = connect_paths(rig, "addresses=127.0.0.2");
  CHECK(counter(client, "path0_replies_received") == 4);
  CHECK(counter(client, "path1_up") == 0);
}

TEST_CASE("a caller's own retry starts only when the server has ended the original", "[fabric]") {
  Rig rig;
  rig.listen();
  rpcrdma_connection* client = connect_paths(rig, "nconnect=2");
  rig.hold = true;
  const Buffer write = echo_call(1, noise(100), unbound_program);
  const Result& original = rig.call(client, write);
  rig.until([&] { return !rig.held.empty(); });
  ops().cancel(original.handle);
  Result& retry = rig.call(client, write);
  poll_for(rig, 300ms);
  CHECK(rig.held.size() == 1);

  answer_held(rig);
  CHECK(rig.wait(retry).reply == echo_of(write));
}

TEST_CASE("a call that was given up and a backlog end no connection", "[fabric]") {
  Rig rig;
  rig.listen();
  rpcrdma_connection* client = connect_paths(rig, "nconnect=2,credits=4");
  rig.hold = true;
  const Result& given_up = rig.call(client, null_call(1));
  rig.until([&] { return !rig.held.empty(); });
  ops().cancel(given_up.handle);

  rig.hold = false;
  std::vector<Result*> calls;
  for (std::uint32_t xid = 10; xid < 100; ++xid) {
    calls.push_back(&rig.call(client, null_call(xid)));
  }
  for (Result* call : calls) {
    CHECK(rig.wait(*call).error == 0);
  }
  answer_held(rig);
  poll_for(rig, 100ms);
  CHECK(counter(client, "reconnects") == 0);
}

TEST_CASE("giving up three calls in ten fails no other on the built-in fabric") {
  constexpr std::size_t size = 100'000;
  Rig rig;
  rig.listen();
  rpcrdma_connection* client = connect_paths(rig, "retransmit=off");
  rig.hold = true;
  std::vector buffers(30, Buffer(size));
  std::vector<Result*> calls;
  for (std::uint32_t xid = 0; xid < buffers.size(); ++xid) {
    calls.push_back(&rig.call(client, echo_call(xid, noise(size, xid + 1)), {}, buffers[xid]));
  }
  rig.until([&] { return rig.held.size() == calls.size(); });
  for (std::size_t index = 0; index < calls.size(); ++index) {
    if (index % 10 < 3) {
      ops().cancel(calls[index]->handle);
    }
  }
  answer_held(rig);
  for (std::size_t index = 0; index < calls.size(); ++index) {
    const bool was_given_up = index % 10 < 3;
    CHECK(rig.wait(*calls[index]).error == (was_given_up ? -ECANCELED : 0));
    CHECK(same(buffers[index],
               was_given_up ? Buffer(size) : noise(size, static_cast<std::uint32_t>(index) + 1)));
  }
}

TEST_CASE("an in-order call is not sent after the one before it has failed unsent", "[fabric]") {
  Rig rig;
  rig.listen();
  rpcrdma_connection* client = connect_paths(rig, "credits=1");
  rig.hold = true;
  rig.flags = RPCRDMA_IN_ORDER;
  Result& first = rig.call(client, null_call(1));
  Result& second = rig.call(client, null_call(2), 20ms);
  Result& third = rig.call(client, null_call(3));
  CHECK(rig.wait(second).error == -ETIMEDOUT);
  rig.until([&] { return !rig.held.empty(); });
  answer_held(rig);
  CHECK(rig.wait(first).error == 0);
  CHECK(rig.wait(third).error == -ECANCELED);
}

TEST_CASE("a call after a timeout and a restart takes a new connection") {
  Rig server;
  server.listen();
  Rig rig;
  rig.address = server.address;
  rpcrdma_connection* client = rig.connect();
  const auto outcome_of = [&](const Result& call) {
    while (call.times_done == 0) {
      poll_for(rig, 1ms);
      poll_for(server, 1ms);
    }
    return call.error;
  };
  REQUIRE(outcome_of(rig.call(client, null_call(1))) == 0);
  server.hold = true;
  REQUIRE(outcome_of(rig.call(client, null_call(2), 50ms)) == -ETIMEDOUT);
  ops().listener_close(server.listener);
  answer_held(server);
  poll_for(server, 100ms);
  server.listen();
  CHECK(outcome_of(rig.call(client, echo_call(3, noise(100), unbound_program))) == 0);
}

TEST_CASE("each outage that calls wait through gets the whole of reconnect_timeout") {
  const Lines lines(LOG_DEBUG);
  Rig rig;
  rig.listen();
  rpcrdma_connection* client = connect_paths(rig, "reconnect_timeout=1s");
  ops().listener_close(rig.listener);
  rig.wait_for_error();
  REQUIRE(rig.wait(rig.call(client, null_call(1), 100ms)).error == -ETIMEDOUT);
  poll_for(rig, 1100ms);

  const std::ptrdiff_t attempts = lines.saying("cannot connect");
  Result& call = rig.call(client, null_call(2));
  rig.until([&] { return lines.saying("cannot connect") > attempts; });
  rig.listen();
  CHECK(rig.wait(call).error == 0);
}

TEST_CASE("all paths of a handle have one identity, and an anonymous handle has none", "[fabric]") {
  Rig rig;
  rig.listen();
  const auto identities_of = [&rig](const std::string& options) {
    rpcrdma_connection* client = connect_paths(rig, "nconnect=2," + options);
    rig.hold = true;
    rig.call(client, null_call(1));
    rig.call(client, null_call(2));
    rig.until([&rig] { return rig.held.size() == 2; });
    REQUIRE(rig.held[0]->connection != rig.held[1]->connection);
    const std::array both{std::to_array(ops().info(rig.held[0]->connection)->identity),
                          std::to_array(ops().info(rig.held[1]->connection)->identity)};
    answer_held(rig);
    return both;
  };
  const auto one = identities_of("");
  CHECK(one[0] == one[1]);
  CHECK(one[0] != identities_of("")[0]);
  CHECK(identities_of("extensions=anonymous") == decltype(one){});
}

TEST_CASE("one address gets no more than max_connections_per_address") {
  const Lines lines(LOG_ERR);
  Rig rig;
  rig.listen("max_connections_per_address=2");
  rpcrdma_connection* first = connect_paths(rig, "");
  connect_paths(rig, "");
  CHECK(rig.wait(rig.call(rig.connect(), null_call(1))).error != 0);
  CHECK(lines.saying("`max_connections_per_address`") == 1);
  CHECK(rig.wait(rig.call(rig.connect("bind=127.0.0.2"), null_call(1))).error == 0);

  ops().close(first);
  poll_for(rig, 200ms);
  CHECK(rig.wait(rig.call(rig.connect(), null_call(1))).error == 0);
}

}  // namespace rpcrdma::test
