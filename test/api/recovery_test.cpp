// Connections that end, servers that stop or shut down, and what a listener refuses.
#include <spawn.h>
#include <sys/wait.h>
#include <syslog.h>

#include <csignal>
#include <thread>

#include "base/descriptor.hpp"
#include "base/log.hpp"
#include "support/lines.hpp"
#include "support/rig.hpp"
#include "transport/backoff.hpp"

namespace rpcrdma::test {
namespace {

using namespace std::chrono_literals;

/// The queues, regions and protection domains that this process has on RDMA devices.
std::string device_resources() {
  if (setting("FABRIC", "iwarp") != "verbs") {
    return "none";  // on the built-in fabric they are heap objects, for LeakSanitizer to see
  }
  const std::string command =
      "for kind in qp cq mr pd; do rdma resource show $kind | grep -c ' pid " +
      std::to_string(::getpid()) + " '; done";
  const std::unique_ptr<FILE, int (*)(FILE*)> output(
      ::popen(command.c_str(), "re"), ::pclose);  // NOLINT(cert-env33-c, *-command-processor)
  std::array<char, 100> text{};
  const std::size_t size = std::fread(text.data(), 1, text.size(), output.get());
  REQUIRE((size != 0 && text[0] != '0'));
  return {text.data(), size};
}

/// An echo server in a process of its own.
class Process : Immovable {
 public:
  Process() {
    std::array<int, 2> ends{};
    REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
    line_ = Descriptor(ends[0]);
    const Descriptor theirs(ends[1]);
    posix_spawn_file_actions_t actions{};
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDIN_FILENO);
    std::string program = std::filesystem::read_symlink("/proc/self/exe").replace_filename("load");
    std::string mode = "--serve";
    std::array arguments{program.data(), mode.data(), static_cast<char*>(nullptr)};
    REQUIRE(::posix_spawn(&id_, program.c_str(), &actions, nullptr, arguments.data(), environ) ==
            0);
    ::posix_spawn_file_actions_destroy(&actions);
    std::uint16_t port = 0;
    REQUIRE(::read(line_.get(), &port, sizeof port) == sizeof port);
    address = setting("HOST", "127.0.0.1") + ":" + std::to_string(port);
  }

  ~Process() {
    ::kill(id_, SIGKILL);
    ::waitpid(id_, nullptr, 0);
  }

  void stop() const {
    ::kill(id_, SIGSTOP);
    REQUIRE(::waitpid(id_, nullptr, WUNTRACED) == id_);
  }
  void resume() const { ::kill(id_, SIGCONT); }

  std::string address;

 private:
  Descriptor line_;
  pid_t id_ = 0;
};

}  // namespace

TEST_CASE("pauses start at nothing, double up to a bound, and differ between clients") {
  using transport::Backoff;
  Backoff one(1);
  Backoff other(2);
  CHECK(one.next() + other.next() == Duration{});
  for (Duration full = Backoff::shortest; full < 100 * Backoff::longest; full *= 2) {
    const Duration pause = one.next();
    CHECK(pause >= std::min(full, Backoff::longest) / 2);
    CHECK(pause <= std::min(full, Backoff::longest));
    CHECK(pause != other.next());
  }
  one.reset();
  CHECK(one.next() == Duration{});
}

TEST_CASE("calls wait for a server that comes back, also if it then offers less", "[fabric]") {
  const Lines lines(LOG_DEBUG);
  Rig rig;
  rig.listen();
  rpcrdma_connection* connection = rig.connect();
  rig.wait(rig.call(connection, null_call(0)));
  rig.hold = true;
  Result& resent = rig.call(connection, echo_call(1, noise(3000)));
  Result& unsafe = rig.call(connection, echo_call(2, noise(3000), unbound_program));
  rig.until([&] { return rig.held.size() == 2; });
  ops().listener_close(rig.listener);
  std::ranges::for_each(rig.held, Rig::answer);
  CHECK(rig.wait(unsafe).error == -ECONNRESET);
  Result& later = rig.call(connection, echo_call(3, noise(3000), unbound_program));
  rig.until([&] { return lines.saying("cannot connect") >= 3; });

  const Result& impatient = rig.wait(rig.call(connection, null_call(4), 1ms));
  CHECK(impatient.error == -ETIMEDOUT);
  CHECK_SAYS(impatient.error_text, "no connection: cannot connect to");

  rig.hold = false;
  rig.listen("private_data=off,credits=2");
  CHECK(rig.wait(resent).reply == echo_of(resent.message));
  CHECK(rig.wait(later).reply == echo_of(later.message));
  CHECK(ops().info(connection)->send_threshold == 1024);
  CHECK(ops().info(connection)->credits == 1);
  CHECK(counter(connection, "reconnects") == 1);
  CHECK(counter(connection, "retransmits") == 1);
}

TEST_CASE("after reconnect_timeout, the calls that wait fail with the cause", "[fabric]") {
  const Lines lines(LOG_DEBUG);
  Rig rig;
  rig.listen();
  rpcrdma_connection* connection = rig.connect("reconnect_timeout=300ms");
  rig.wait(rig.call(connection, null_call(0)));
  ops().listener_close(rig.listener);
  rig.wait_for_error();
  const auto start = std::chrono::steady_clock::now();
  CHECK(rig.wait(rig.call(connection, null_call(1))).error == -ECONNREFUSED);
  CHECK(std::chrono::steady_clock::now() - start >= 300ms);
  CHECK(lines.saying("cannot connect") <= 7);
}

TEST_CASE("no late byte reaches the callers of a server that was stopped on a full window",
          "[fabric]") {
  const Process server;
  Rig rig;
  rig.address = server.address;
  rpcrdma_connection* connection =
      rig.connect("credits=8,bounce=" + std::string(GENERATE("off", "on")));
  rig.wait(rig.call(connection, null_call(100)));
  server.stop();

  // These ask for more than they send, so that the server would write at once.
  std::vector<Buffer> results(12, Buffer(100'000));
  std::vector<Result*> calls;
  for (Buffer& result : results) {
    const auto xid = static_cast<std::uint32_t>(calls.size());
    calls.push_back(&rig.call(connection,
                              rpc_call(xid, described_program, 1, echo_one,
                                       join({words({100'000}), opaque(noise(3000))})),
                              300ms, result));
  }
  for (Result* call : calls) {
    CHECK(rig.wait(*call).error != 0);
  }
  CHECK(counter(connection, "calls_sent") >= 9);

  server.resume();
  Result& next = rig.wait(rig.call(connection, echo_call(101, noise(50'000))));
  CHECK((next.reply == echo_of(next.message)));
  CHECK((results == std::vector(12, Buffer(100'000))));
  CHECK(std::ranges::count(rig.results, 1, &Result::times_done) == 14);
}

TEST_CASE("a probe finds a server that has stopped", "[fabric]") {
  const Process server;
  Rig rig;
  rig.address = server.address;
  rpcrdma_connection* connection =
      rig.connect("credits=2,probe_interval=500ms,stall_timeout=500ms");
  rig.wait(rig.call(connection, null_call(100)));
  server.stop();
  Result& unsafe = rig.call(connection, echo_call(1, noise(9), unbound_program));
  Result& safe = rig.call(connection, echo_call(2, noise(9)));
  CHECK(rig.wait(unsafe).error == -ECONNRESET);
  CHECK_SAYS(unsafe.error_text, "answered no probe");
  CHECK(counter(connection, "probes") == 1);
  server.resume();
  CHECK(rig.wait(safe).reply == echo_of(safe.message));
}

TEST_CASE("a client that stops reading costs only itself") {
  const Lines lines(LOG_ERR);
  Rig server;
  server.listen("stall_timeout=300ms,process_memory=32M");
  Rig stalled;
  stalled.address = server.address;
  rpcrdma_connection* connection = stalled.connect();
  const Result& first = stalled.call(connection, null_call(0));
  while (first.times_done == 0) {
    ops().poll(server.loop);
    ops().poll(stalled.loop);
  }
  for (std::uint32_t xid = 1; xid < 60; ++xid) {
    stalled.call(connection, echo_call(xid, noise(64 * kib), unbound_program));
  }
  ops().flush(stalled.loop);

  rpcrdma_connection* other = server.connect();
  for (std::uint32_t xid = 0; lines.saying("stall_timeout") == 0; ++xid) {
    Result& result = server.wait(server.call(other, echo_call(xid, noise(mib))));
    REQUIRE((result.reply == echo_of(result.message)));
    server.results.pop_back();
  }
  CHECK(counter(other, "reconnects") == 0);
}

TEST_CASE("closing in mid-transfer, at either end or both, leaves nothing behind", "[fabric]") {
  Rig rig;
  rig.listen();
  rpcrdma_connection* first = rig.connect();
  rig.wait(rig.call(first, null_call(1)));
  const std::ptrdiff_t before = open_descriptors();
  const std::string resources = device_resources();
  const Buffer message = echo_call(1, noise(300'000));
  const std::uint32_t rounds = setting("FABRIC", "iwarp") == "verbs" ? 36 : 1000;
  std::uint32_t cut_short = 0;
  for (std::uint32_t round = 0; round < rounds; ++round) {
    rig.accepted = nullptr;
    rpcrdma_connection* client = rig.connect("retransmit=off");
    rig.until([&] { return rig.accepted != nullptr && ops().info(client)->generation == 1; });
    Result& result = rig.call(client, message);
    for (std::uint32_t polls = round / 3 % 4; polls != 0; --polls) {
      ops().poll(rig.loop);
    }
    if (round % 3 != 0) {
      ops().close(rig.accepted);
    }
    if (round % 3 == 1) {
      rig.wait(result);
    }
    ops().close(client);
    rig.again = true;
    REQUIRE((rig.wait(result).error != 0 || result.reply == echo_of(message)));
    cut_short += result.error != 0 ? 1 : 0;
    rig.results.pop_back();
  }
  CHECK(cut_short > rounds / 2);
  rig.until([&] { return open_descriptors() == before; });
  CHECK(device_resources() == resources);
}

TEST_CASE("a listener that drains lets its replies leave, and serves nothing new", "[fabric]") {
  Rig rig;
  const bool answers = GENERATE(true, false);
  rig.listen(answers ? "drain_timeout=60s" : "drain_timeout=50ms");
  rpcrdma_connection* connection = rig.connect("retransmit=off");
  rig.wait(rig.call(connection, null_call(0)));
  rig.hold = true;
  Result& begun = rig.call(connection, echo_call(1, noise(3 * mib)));
  rig.until([&] { return !rig.held.empty(); });

  bool drained = false;
  ops().listener_drain(
      rig.listener, [](void* flag) { *static_cast<bool*>(flag) = true; }, &drained);
  Result& late = rig.call(connection, null_call(2));
  CHECK(rig.wait(rig.call(rig.connect(), null_call(3))).error == -ECONNREFUSED);
  if (answers) {
    CHECK_FALSE(drained);
    Rig::answer(rig.held.front());
  }
  rig.until([&] { return drained; });
  CHECK((rig.wait(begun).reply == (answers ? echo_of(begun.message) : Buffer())));
  CHECK(rig.wait(late).error != 0);
  CHECK(rig.held.size() == 1);
}

TEST_CASE("closing an accepted connection lets a long reply leave", "[fabric]") {
  Rig rig;
  rig.listen("drain_timeout=60s");
  rpcrdma_connection* connection = rig.connect("retransmit=off");
  rig.wait(rig.call(connection, null_call(0)));
  rig.hold = true;
  Result& answered = rig.call(connection, echo_call(1, noise(3 * mib)));
  Result& dropped = rig.call(connection, null_call(2));
  rig.until([&] { return rig.held.size() == 2; });
  Rig::answer(rig.held[0]);
  ops().close(rig.accepted);
  ops().drop(rig.held[1]);
  CHECK((rig.wait(answered).reply == echo_of(answered.message)));
  CHECK(rig.wait(dropped).error == -ECONNRESET);
}

TEST_CASE("loops share a listener evenly, and its limit on connections", "[fabric]") {
  const Lines lines(LOG_ERR);
  Rig rig;
  rig.listen("max_connections=4");
  Rig second;
  std::atomic<int> served{0};
  const rpcrdma_handlers handlers{nullptr, nullptr,
                                  [](void* count, rpcrdma_request* request) {
                                    ++*static_cast<std::atomic<int>*>(count);
                                    Rig::answer(request);
                                  },
                                  &served};
  REQUIRE(ops().listener_share(rig.listener, second.loop, &handlers, &second.listener, nullptr) ==
          0);
  const std::jthread thread([&second](const std::stop_token& stop) {
    for (pollfd ready{ops().descriptor(second.loop), POLLIN, 0}; !stop.stop_requested();) {
      ::poll(&ready, 1, ops().poll(second.loop) != 0 ? 0 : 10);
    }
  });

  std::vector<rpcrdma_connection*> clients;
  for (std::uint32_t xid = 0; xid < 4; ++xid) {
    CHECK(rig.wait(rig.call(clients.emplace_back(rig.connect()), null_call(xid))).error == 0);
  }
  CHECK(served == 2);
  CHECK(rig.wait(rig.call(rig.connect(), null_call(4))).error != 0);
  CHECK(lines.saying("max_connections") == 1);

  ops().close(clients.back());
  rig.until([&] { return rig.wait(rig.call(rig.connect(), null_call(5))).error == 0; });
}

TEST_CASE("a peer that never finishes its handshake loses its place") {
  const Lines lines(LOG_ERR);
  Rig rig;
  rig.listen("connect_timeout=500ms,stall_timeout=100ms,max_connections=1");
  const Address address = resolve("127.0.0.1", rig.port).front();
  const Descriptor silent(::socket(AF_INET, SOCK_STREAM, 0), "socket");
  REQUIRE(::connect(silent.get(), address.get(), address.size()) == 0);
  REQUIRE(::send(silent.get(), "MPA ID", 6, 0) == 6);
  rig.until([&] { return lines.saying("connect_timeout") == 1; });
  ops().poll(rig.loop);
  CHECK(rig.wait(rig.call(rig.connect(), null_call(1))).error == 0);
}

TEST_CASE("the log is rate-limited, and text from outside stays on its line") {
  std::vector<std::string> lines;
  set_log_sink(
      LOG_INFO,
      [](void* all, int, const char* line) {
        static_cast<std::vector<std::string>*>(all)->emplace_back(line);
      },
      &lines);
  const Options options = Options::parse("");
  log(options, LogLevel::debug, "peer", "not urgent enough");
  std::size_t said = 0;
  for (; lines.size() == said; ++said) {
    log(options, LogLevel::error, "peer", "a\nb\x1b[2J\xff");
  }
  CHECK(lines.front() == "peer: a\\x0ab\\x1b[2J\\xff");
  CHECK(lines.size() >= 100);
  std::this_thread::sleep_for(150ms);
  log(options, LogLevel::info, "peer", "last");
  set_log_sink(0, nullptr, nullptr);
  CHECK(lines.at(said - 1) == "1 lines came too fast, and were left out");
  CHECK(lines.back() == "peer: last");
}

TEST_CASE("a call that is cancelled before the next poll is not sent") {
  Rig rig;
  rig.listen();
  rpcrdma_connection* connection = rig.connect();
  for (std::uint32_t xid = 1; xid < 4; ++xid) {
    rig.wait(rig.call(connection, null_call(xid)));
  }
  Result& cancelled = rig.call(connection, null_call(4));
  Result& next = rig.call(connection, null_call(5));
  ops().cancel(cancelled.handle);
  CHECK(rig.wait(cancelled).error == -ECANCELED);
  CHECK(rig.wait(next).reply == rpc_reply(5));
  CHECK(counter(rig.accepted, "calls_received") == 4);
  CHECK(counter(connection, "calls_sent") == 4);
}

TEST_CASE("a call that has not left when its server goes away takes the next connection") {
  Rig server;
  Rig client;
  server.listen();
  client.address = server.address;
  rpcrdma_connection* connection = client.connect();
  const auto run_until = [&](const std::function<bool()>& condition) {
    while (!condition()) {
      ops().poll(server.loop);
      ops().poll(client.loop);
    }
  };
  for (std::uint32_t xid = 1; xid < 4; ++xid) {
    const Result& result = client.call(connection, null_call(xid));
    run_until([&result] { return result.times_done != 0; });
  }

  // A handler makes a call that may not be resent, and then takes its time.
  const Result* next = nullptr;
  std::function<void()> handler = [&] {
    next = &client.call(connection, echo_call(5, noise(8), unbound_program));
    ops().listener_close(server.listener);
    while (ops().poll(server.loop) != 0) {
    }
    server.listen();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  };
  const auto on_done = [](void* context, rpcrdma_reply* reply) {
    ops().release(reply);
    (*static_cast<std::function<void()>*>(context))();
  };
  const Buffer message = null_call(4);
  const iovec piece = to_iovec(message);
  const rpcrdma_call call{{&piece, 1, nullptr}, {}, 0, 0, on_done, &handler, 0};
  REQUIRE(ops().call(connection, &call, nullptr, nullptr) == 0);
  run_until([&next] { return next != nullptr && next->times_done != 0; });
  CHECK(next->error_text.empty());
  CHECK(counter(connection, "calls_sent") == 5);
}

}  // namespace rpcrdma::test
