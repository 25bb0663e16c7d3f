// The C table, from an event loop that is not ours.
#include <dlfcn.h>
#include <sched.h>
#include <sys/timerfd.h>

#include <atomic>
#include <map>
#include <ranges>
#include <thread>

#include "base/descriptor.hpp"
#include "support/rig.hpp"

namespace rpcrdma::test {

using namespace std::chrono_literals;

namespace {

bool any_timer_is_set() {
  return std::ranges::any_of(
      std::filesystem::directory_iterator("/proc/self/fd"), [](const auto& entry) {
        itimerspec left{};
        return ::timerfd_gettime(std::stoi(entry.path().filename()), &left) == 0 &&
               (left.it_value.tv_sec != 0 || left.it_value.tv_nsec != 0);
      });
}

}  // namespace

TEST_CASE("the table is found by one name, in the versions that it has") {
  CHECK(::dlsym(RTLD_DEFAULT, "rpcrdma_transport") != nullptr);
  CHECK(ops().version == RPCRDMA_TRANSPORT_VERSION);
  CHECK(rpcrdma_transport(0) == nullptr);
  CHECK(rpcrdma_transport(RPCRDMA_TRANSPORT_VERSION + 1) == nullptr);
}

TEST_CASE("the descriptor tells a foreign loop all that it has to know", "[fabric]") {
  const std::string options = GENERATE("spin_us=0", "");
  Rig rig;
  rig.listen(options, GENERATE(setting("HOST", "127.0.0.1"), setting("HOST6", "::1")));
  for (std::uint32_t client = 0; client < 5; ++client) {
    rpcrdma_connection* connection = rig.connect(options);
    for (const std::uint32_t size : {0, 100, 6000, 2'000'001}) {
      rig.call(connection, echo_call(size, noise(size, client)));
    }
    CHECK(ops().info(connection)->fabric == setting("FABRIC", "iwarp"));
  }
  for (Result& result : rig.results) {
    CHECK((rig.wait(result).reply == echo_of(result.message)));
  }
}

TEST_CASE("an idle loop sets no timer, and its descriptor is readable only after wake",
          "[fabric]") {
  Rig rig;
  // On a device, a server looks for dead clients by the clock.
  rig.listen(setting("FABRIC", "iwarp") == "iwarp" ? "" : "probe_interval=0");
  rpcrdma_connection* connection = rig.connect();
  for (const std::uint32_t size : {0, 6000, 2'000'001}) {
    REQUIRE(rig.wait(rig.call(connection, echo_call(size, noise(size)))).error == 0);
  }

  // In this order, a timer that expires meanwhile is seen one way or the other.
  pollfd ready{ops().descriptor(rig.loop), POLLIN, 0};
  const Time limit = std::chrono::steady_clock::now() + 20s;
  rig.until([&] {
    REQUIRE(std::chrono::steady_clock::now() < limit);
    return !rig.again && !any_timer_is_set() && ::poll(&ready, 1, 0) == 0;
  });
  std::jthread([&rig] { ops().wake(rig.loop); }).join();
  CHECK(::poll(&ready, 1, 0) == 1);
}

TEST_CASE("wait sleeps until the loop has work, or the time is up", "[fabric]") {
  Rig server;
  Rig client;
  server.listen("spin_us=0");
  client.address = server.address;
  std::atomic<bool> is_over = false;
  const Result& result = client.call(client.connect("spin_us=0"), null_call(1));
  const auto run = [](rpcrdma_loop* loop, const auto& is_done) {
    while (!is_done()) {
      if (ops().poll(loop) == 0 && !is_done()) {
        ops().wait(loop, 0);
      }
    }
  };
  std::jthread serving([&] { run(server.loop, [&is_over] { return is_over.load(); }); });
  run(client.loop, [&result] { return result.times_done != 0; });
  is_over = true;
  ops().wake(server.loop);
  serving.join();
  CHECK(result.reply == rpc_reply(1));

  const Rig idle;
  while (ops().poll(idle.loop) != 0) {
  }
  const Time start = std::chrono::steady_clock::now();
  ops().wait(idle.loop, 20'000'000);
  CHECK(std::chrono::steady_clock::now() - start >= 20ms);
}

TEST_CASE("a thread that is pinned to one core spins") {
  cpu_set_t all{};
  cpu_set_t one{};
  REQUIRE(::sched_getaffinity(0, sizeof all, &all) == 0);
  CPU_SET(::sched_getcpu(), &one);
  REQUIRE(::sched_setaffinity(0, sizeof one, &one) == 0);
  Rig rig;
  rig.listen("spin_us=0");
  rig.wait(rig.call(rig.connect("spin_us=1000000"), null_call(1)));
  int polls = 0;
  for (; polls < 100 && ops().poll(rig.loop) != 0; ++polls) {
  }
  ::sched_setaffinity(0, sizeof all, &all);
  CHECK(polls == 100);
}

TEST_CASE("a wildcard listener takes both IP versions", "[fabric]") {
  Rig rig;
  rig.listen("fabric=" + setting("FABRIC", "iwarp"), "");
  for (const std::string& host : {setting("HOST", "127.0.0.1"), setting("HOST6", "::1")}) {
    rig.address = "[" + host + "]:" + std::to_string(rig.port);
    CHECK(rig.wait(rig.call(rig.connect(), null_call(1))).reply == rpc_reply(1));
  }
}

TEST_CASE("a call ends once: by its timeout, by cancel or by close", "[fabric]") {
  Rig rig;
  rig.listen();
  rpcrdma_connection* connection = rig.connect();
  rig.wait(rig.call(connection, null_call(0)));
  rig.hold = true;
  Result& closed = rig.call(connection, null_call(1));
  Result& cancelled = rig.call(connection, null_call(2));
  CHECK(rig.wait(rig.call(connection, null_call(3), 50ms)).error == -ETIMEDOUT);
  ops().cancel(cancelled.handle);
  CHECK(rig.wait(cancelled).error == -ECANCELED);
  rig.until([&] { return rig.held.size() == 3; });
  Rig::answer(rig.held[1]);
  ops().close(connection);
  CHECK(rig.wait(closed).error == -ECANCELED);
  CHECK(std::ranges::count(rig.results, 1, &Result::times_done) == 4);
  CHECK(rig.error.code == 0);
}

TEST_CASE("a lost connection is made again for later calls", "[fabric]") {
  Rig rig;
  rig.listen();
  rpcrdma_connection* connection = rig.connect("reconnect_timeout=0");
  rig.hold = true;
  Result& unsafe = rig.call(connection, echo_call(1, noise(9), unbound_program));
  rig.until([&] { return !rig.held.empty(); });
  ops().listener_close(rig.listener);
  CHECK(rig.wait(unsafe).error == -ECONNRESET);
  Rig::answer(rig.held.front());
  CHECK(rig.wait(rig.call(connection, null_call(2))).error == -ECONNREFUSED);

  rig.hold = false;
  rig.listen();
  CHECK(rig.wait(rig.call(connection, null_call(3))).reply == rpc_reply(3));
  CHECK(rig.connects == 2);
  CHECK(ops().info(connection)->generation == 2);
}

TEST_CASE("a call is not sent into a connection that ended while nobody polled", "[fabric]") {
  Rig server;
  Rig client;
  server.listen();
  client.address = server.address;
  rpcrdma_connection* connection = client.connect();
  const auto call = [&](std::uint32_t xid) {
    const Result& result = client.call(connection, echo_call(xid, noise(9), unbound_program), 30s);
    while (result.times_done == 0) {
      ops().poll(server.loop);
      ops().poll(client.loop);
    }
    return result.error;
  };
  REQUIRE(call(1) == 0);
  ops().listener_close(server.listener);
  while (ops().poll(server.loop) != 0) {
  }
  std::this_thread::sleep_for(300ms);
  server.listen();
  CHECK(call(2) == 0);
  CHECK(client.connects == 2);
}

TEST_CASE("nconnect spreads calls evenly, keeps some on the first, and mends a lost connection",
          "[fabric]") {
  Rig rig;
  rig.listen();
  rpcrdma_connection* handle = rig.connect("nconnect=3,credits=10");
  rig.hold = true;
  std::uint32_t xid = 0;
  const auto carriers = [&](const std::vector<Buffer>& calls) {
    rig.results.clear();
    for (const Buffer& call : calls) {
      rig.call(handle, call);
    }
    std::map<rpcrdma_connection*, int> counts;
    for (Result& result : rig.results) {
      for (; result.times_done == 0;
           std::ranges::for_each(std::exchange(rig.held, {}), Rig::answer)) {
        rig.until([&] { return !rig.held.empty() || result.times_done != 0; });
        for (const rpcrdma_request* request : rig.held) {
          ++counts[request->connection];
        }
      }
      CHECK((result.reply == echo_of(result.message)));
    }
    return counts;
  };
  const auto echoes = [&xid](std::size_t count) {
    std::vector<Buffer> calls;
    for (; count != 0; --count, ++xid) {
      calls.push_back(echo_call(xid, noise(9000, xid)));
    }
    return calls;
  };
  rpcrdma_connection* const first =  // NOLINT(misc-const-correctness): a key of the map
      carriers(echoes(1)).begin()->first;
  for (int lives = 0; lives < 2; ++lives) {
    while (carriers(echoes(3)).size() != 3) {
    }
    const auto counts = carriers(echoes(30));
    CHECK(std::ranges::count(counts | std::views::values, 10) == 3);
    CHECK(ops().info(handle)->credits == 30);
    ops().close(
        (counts.begin()->first != first ? counts.begin() : std::next(counts.begin()))->first);
    rig.until([&] { return ops().info(handle)->credits == 20; });
  }
  CHECK(rig.connects == 1);

  const auto compound = [&xid](std::uint32_t operation) {
    return rpc_call(++xid, 100003, 4, 1, words({0, 1, 1, operation}));
  };
  CHECK(carriers({compound(41), compound(43), compound(41), compound(43)}) ==
        std::map{std::pair{first, 4}});
  rig.flags = RPCRDMA_IN_ORDER;
  CHECK(carriers(echoes(6)) == std::map{std::pair{first, 6}});

  // Buffers come from each connection in turn, whichever the call then takes.
  for (int i = 0; i < 3; ++i) {
    Result& result = rig.results.emplace_back(Result{echoes(1).front()});
    rpcrdma_buffer* buffer = ops().buffer_get(handle, result.message.size());
    const iovec piece{buffer->data, result.message.size()};
    copy(result.message, to_bytes(piece));
    const rpcrdma_call call{{&piece, 1, buffer}, {}, 0, 0, Rig::on_done, &result, rig.flags};
    REQUIRE(ops().call(handle, &call, nullptr, nullptr) == 0);
    rig.until([&] { return !rig.held.empty(); });
    CHECK(rig.held.front()->connection == first);
    Rig::answer(std::exchange(rig.held, {}).front());
    CHECK((rig.wait(result).reply == echo_of(result.message)));
  }

  const std::ptrdiff_t before = open_descriptors();
  ops().close(handle);
  rig.until([&] { return open_descriptors() <= before - 4; });
}

TEST_CASE("a listener turns away peers outside `allow`", "[fabric]") {
  Rig rig;
  rig.listen("allow=203.0.113.0/24");
  rig.connect();
  rig.wait_for_error();
  CHECK((rig.error.code == -ECONNABORTED || rig.error.code == -ECONNREFUSED));
  CHECK(rig.connects == 0);

  Rig other;
  other.listen("allow=203.0.113.0/24+" + setting("HOST", "127.0.0.1"));
  CHECK(other.wait(other.call(other.connect(), null_call(1))).error == 0);
}

TEST_CASE("connections leave no descriptor behind", "[fabric]") {
  Rig rig;
  rig.listen();
  const auto churn = [&rig] {
    rpcrdma_connection* connection = rig.connect();
    REQUIRE(rig.wait(rig.call(connection, echo_call(1, noise(9000)))).error == 0);
    ops().close(connection);
  };
  rpcrdma_connection* first = rig.connect();
  rig.wait(rig.call(first, null_call(1)));
  const std::ptrdiff_t before = open_descriptors();
  for (int i = 0; i < 20; ++i) {
    churn();
  }
  rig.until([&] { return open_descriptors() == before; });
}

TEST_CASE("a silent peer is given up after connect_timeout") {
  const Address loopback = resolve("127.0.0.1", 0).front();
  const Descriptor silent(::socket(AF_INET, SOCK_STREAM, 0), "socket");
  REQUIRE(::bind(silent.get(), loopback.get(), loopback.size()) == 0);
  REQUIRE(::listen(silent.get(), 1) == 0);
  Rig rig;
  rig.address = Address::of_socket(silent.get()).to_string();
  CHECK(rig.wait(rig.call(rig.connect("connect_timeout=50ms"), null_call(1))).error == -ETIMEDOUT);
  CHECK_SAYS(std::data(rig.error.text), "connect_timeout");
}

TEST_CASE("announced ranges may not overlap") {
  const Rig rig;
  Buffer memory(300);
  CHECK(ops().register_memory(rig.loop, &memory[100], 100) == 0);
  CHECK(ops().register_memory(rig.loop, &memory[199], 2) == -EEXIST);
  CHECK(ops().register_memory(rig.loop, memory.data(), 101) == -EEXIST);
  CHECK(ops().register_memory(rig.loop, memory.data(), 100) == 0);
  CHECK(ops().unregister_memory(rig.loop, &memory[100]) == 0);
  CHECK(ops().unregister_memory(rig.loop, &memory[100]) == -ENOENT);
}

}  // namespace rpcrdma::test
