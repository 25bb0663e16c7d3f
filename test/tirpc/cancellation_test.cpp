// pthread_cancel() of a thread that calls or serves. TSan loses track of a thread that is
// cancelled while it sleeps, so these cases are in a program of their own.
#include <future>

#include "tirpc/probe_fixture.hpp"

namespace rpcrdma::test {
namespace {

class CancellableThread : Immovable {
 public:
  explicit CancellableThread(std::function<void()> body) : body_(std::move(body)) {
    const auto start = [](void* function) -> void* {
      (*static_cast<std::function<void()>*>(function))();
      return nullptr;
    };
    REQUIRE(::pthread_create(&thread_, nullptr, start, &body_) == 0);
  }

  /// Whether it ends by being cancelled, and well before any call times out.
  [[nodiscard]] bool cancel() const {
    ::pthread_cancel(thread_);
    const timespec end{std::time(nullptr) + (patience.tv_sec / 3), 0};
    void* result = nullptr;
    return ::pthread_timedjoin_np(thread_, &result, &end) == 0 && result == PTHREAD_CANCELED;
  }

 private:
  std::function<void()> body_;
  pthread_t thread_{};
};

bool has_sent(const ClientHandle& client, std::uint64_t calls) {
  return eventually([&] { return counters_of(client.get()).at("calls_sent") >= calls; });
}

}  // namespace

TEST_CASE("threads that loop on clnt_call can be cancelled, and the handle stays sound") {
  const Probe probe;
  const ClientHandle client = probe.connect();
  std::atomic<unsigned> failures = 0;
  const std::jthread bystander([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      failures += echoes(client.get(), noise(2000)) ? 0 : 1;
    }
  });
  for (unsigned round = 0; round < 40; ++round) {
    std::atomic<unsigned> calls = 0;
    const CancellableThread caller([&] {
      for (;; ++calls) {
        failures += (round % 2 == 0 ? ping(client.get()) : post(client.get(), 1)) != RPC_SUCCESS;
      }
    });
    REQUIRE(eventually([&] { return calls > round; }));
    REQUIRE(caller.cancel());
  }
  CHECK(failures == 0);
}

TEST_CASE("a thread that waits in clnt_call is cancelled at once, as on TCP") {
  const Probe probe;
  const bool on_rdma = GENERATE(false, true);
  // Stock libtirpc leaves the handle locked, so it can be neither used nor destroyed.
  static CLIENT* const stock = probe.connect_tcp().release();
  const ClientHandle client = probe.connect();
  const CancellableThread caller([&] { ping(on_rdma ? client.get() : stock, PROBE_WAIT); });
  REQUIRE(eventually([] { return probe_state().runs == 1; }));
  CHECK(caller.cancel());
}

TEST_CASE("the thread that polls for others, or one of those, can be cancelled") {
  const Probe probe;
  const ClientHandle client = probe.connect();
  REQUIRE(ping(client.get()) == RPC_SUCCESS);
  const CancellableThread leader([&] { ping(client.get(), PROBE_WAIT); });
  REQUIRE(has_sent(client, 2));
  const CancellableThread follower([&] { ping(client.get()); });
  REQUIRE(has_sent(client, 3));
  auto bystander = std::async(std::launch::async, echoes, client.get(), noise(100'000));
  REQUIRE(has_sent(client, 4));
  const bool leader_first = GENERATE(false, true);
  REQUIRE((leader_first ? leader : follower).cancel());
  REQUIRE((leader_first ? follower : leader).cancel());
  probe_state().gate_is_open = true;
  CHECK(bystander.get());
  CHECK(rpcrdma_clnt_info(client.get())->generation == 1);
}

TEST_CASE("a thread that waits for room in a batch can be cancelled") {
  const Probe probe;
  const ClientHandle client = probe.connect();
  REQUIRE(post_void(client.get(), PROBE_WAIT) == RPC_SUCCESS);
  std::atomic<unsigned> posted = 0;
  const CancellableThread caller([&] {
    while (post(client.get(), posted) == RPC_SUCCESS) {
      ++posted;
    }
  });
  REQUIRE(eventually([&] { return posted == 255; }));
  REQUIRE(caller.cancel());
  probe_state().gate_is_open = true;
  CHECK(noted(client.get()) == 255);
}

TEST_CASE("a server's thread can be cancelled inside a routine, and another can go on") {
  static std::atomic<bool> cancelled;
  cancelled = false;
  const Probe probe({.loop = [] {
    const CancellableThread first(poll_loop);
    eventually([] { return probe_state().runs == 1; });
    cancelled = first.cancel();
    poll_loop();
  }});
  const bool on_rdma = GENERATE(false, true);
  const ClientHandle client = on_rdma ? probe.connect() : probe.connect_tcp();
  REQUIRE(ping(client.get(), PROBE_WAIT, timeval{}) == RPC_TIMEDOUT);
  REQUIRE(eventually([] { return cancelled.load(); }));
  CHECK(ping(client.get()) == RPC_SUCCESS);
}

}  // namespace rpcrdma::test
