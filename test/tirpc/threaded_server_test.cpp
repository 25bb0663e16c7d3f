// Each connection has an SVCXPRT and a descriptor of its own, as on TCP.
#include <filesystem>
#include <future>
#include <map>
#include <set>

#include "base/doorbell.hpp"
#include "tirpc/probe_fixture.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe)
namespace rpcrdma::test {
namespace {

/// Held while the test reads libtirpc's poll array, and while it serves a listener, which may
/// move the array.
std::mutex table_mutex;

std::set<int> registered_descriptors() {
  std::set<int> all;
  for (const pollfd& each : std::span(svc_pollfd, static_cast<std::size_t>(svc_max_pollfd))) {
    all.insert(each.fd);
  }
  all.erase(-1);
  return all;
}

enum class Accepts : std::uint8_t { on_main_thread, on_worker };

/// Polls on this thread, and has a worker serve each readable descriptor that no other is serving.
class ThreadedServer : Immovable {
 public:
  static inline std::atomic<unsigned> wake_ups;

  explicit ThreadedServer(Accepts accepts) : accepts_(accepts) {}

  /// From any thread. svc_exit() would free the array that the main thread reads.
  static void stop() {
    stops_ = true;
    doorbell().ring();
  }

  void run() {
    for (; !stops_.exchange(false); ++wake_ups) {
      std::vector<pollfd> set = idle_descriptors();
      ::poll(set.data(), set.size(), -1);
      doorbell().silence();
      for (const pollfd& each : std::span(set).subspan(1)) {
        if (each.revents != 0) {
          serve(each.fd);
        }
      }
    }
    workers_.clear();
    svc_exit();
  }

 private:
  struct Worker {
    std::atomic<bool> is_done = false;
    std::jthread thread;
  };

  /// Wakes the main thread.
  static const Doorbell& doorbell() {
    static const Doorbell shared;
    return shared;
  }

  std::vector<pollfd> idle_descriptors() {
    std::erase_if(workers_, [](const auto& each) { return each.second.is_done.load(); });
    std::vector<pollfd> set{{doorbell().get(), POLLIN, 0}};
    const std::scoped_lock lock(table_mutex);
    for (const int descriptor : registered_descriptors()) {
      if (!workers_.contains(descriptor)) {
        set.push_back({descriptor, POLLIN, 0});
      }
    }
    return set;
  }

  void serve(int descriptor) {
    const bool is_listener = listeners_.contains(descriptor);
    if (is_listener && accepts_ == Accepts::on_main_thread) {
      svc_getreq_common(descriptor);
      return;
    }
    Worker& worker = workers_[descriptor];
    worker.thread = std::jthread([&worker, descriptor, is_listener] {
      const auto lock =
          is_listener ? std::unique_lock(table_mutex) : std::unique_lock<std::mutex>();
      svc_getreq_common(descriptor);
      worker.is_done = true;
      doorbell().ring();
    });
  }

  static inline std::atomic<bool> stops_;
  Accepts accepts_;
  std::set<int> listeners_ = registered_descriptors();
  std::map<int, Worker> workers_;
};

/// A Probe with a ThreadedServer, and clients on one of its transports.
class ThreadedProbe : Immovable {
 public:
  ThreadedProbe(Accepts accepts, bool on_rdma, decltype(ProbeState::routine) routine = nullptr)
      : probe_({.loop = accepts == Accepts::on_worker
                            ? +[] { ThreadedServer(Accepts::on_worker).run(); }
                            : +[] { ThreadedServer(Accepts::on_main_thread).run(); },
                .routine = std::move(routine)}),
        on_rdma_(on_rdma) {}

  ~ThreadedProbe() {  // NOLINT(*-exception-escape)
    probe_state().gate_is_open = true;
    ThreadedServer::stop();
    probe_.close();
  }

  [[nodiscard]] ClientHandle connect() const {
    return on_rdma_ ? probe_.connect() : probe_.connect_tcp();
  }

 private:
  Probe probe_;
  bool on_rdma_;
};

std::future<clnt_stat> wait_at_gate(const ClientHandle& client) {
  return std::async(std::launch::async, [&client] { return ping(client.get(), PROBE_WAIT); });
}

unsigned result_of_routine(const ClientHandle& client, u_int argument = 0) {
  u_int result = 0;
  REQUIRE(probe_run_2(&argument, &result, client.get()) == RPC_SUCCESS);
  return result;
}

}  // namespace

TEST_CASE("a server's threads run the calls of different connections at once", "[fabric]") {
  const bool on_rdma = GENERATE(false, true);
  const Accepts accepts = GENERATE(Accepts::on_main_thread, Accepts::on_worker);
  CAPTURE(on_rdma, accepts);
  const ThreadedProbe probe(accepts, on_rdma);
  const std::array clients{probe.connect(), probe.connect(), probe.connect(), probe.connect()};
  for (const ClientHandle& client : clients) {
    REQUIRE(ping(client.get()) == RPC_SUCCESS);
  }
  std::vector<std::future<clnt_stat>> calls;
  std::ranges::transform(clients, std::back_inserter(calls), wait_at_gate);
  REQUIRE(eventually([&] { return probe_state().runs == clients.size(); }));
  CHECK(netid_seen(probe.connect().get()) == (on_rdma ? "rdma" : "tcp"));

  // The main thread sleeps while the routines wait.
  CHECK(eventually([] {
    const unsigned before = ThreadedServer::wake_ups;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return ThreadedServer::wake_ups == before;
  }));
  probe_state().gate_is_open = true;
  for (std::future<clnt_stat>& call : calls) {
    CHECK(call.get() == RPC_SUCCESS);
  }
}

TEST_CASE("a server's threads run each connection's calls in order, one at a time", "[fabric]") {
  constexpr unsigned calls = 200;
  std::array<std::atomic<unsigned>, 3> in_order{};
  const auto routine = [&](unsigned number, SVCXPRT*) {
    std::atomic<unsigned>& count = in_order.at(number / calls);
    const unsigned before = count;
    std::this_thread::yield();
    return count = before + (number % calls == before ? 1 : 0);
  };
  const bool on_rdma = GENERATE(false, true);
  const ThreadedProbe probe(Accepts::on_worker, on_rdma, routine);
  const std::array clients{probe.connect(), probe.connect(), probe.connect()};
  for (unsigned call = 0; call < calls - 1; ++call) {
    for (unsigned client = 0; client < clients.size(); ++client) {
      REQUIRE(run_routine(clients.at(client).get(), (client * calls) + call, {}) == RPC_TIMEDOUT);
    }
  }
  for (unsigned client = 0; client < clients.size(); ++client) {
    CHECK(result_of_routine(clients.at(client), (client * calls) + calls - 1) == calls);
  }
}

TEST_CASE("a connection has a descriptor of its own for as long as it lasts", "[fabric]") {
  // Gives the connection's own descriptor, or whether libtirpc watches the one that it is given.
  const Probe probe({.routine = [](unsigned other, SVCXPRT* xprt) {
    return static_cast<unsigned>(
        other == 0 ? xprt->xp_fd : registered_descriptors().count(static_cast<int>(other)));
  }});
  const bool on_rdma = GENERATE(false, true);
  const auto connect = [&] { return on_rdma ? probe.connect() : probe.connect_tcp(); };
  const ClientHandle staying = connect();
  ClientHandle leaving = connect();
  const unsigned descriptor = result_of_routine(leaving);
  REQUIRE(result_of_routine(staying) != descriptor);
  CHECK(result_of_routine(staying, descriptor) == 1);
  CHECK(result_of_routine(leaving) == descriptor);
  leaving.reset();
  CHECK(eventually([&] { return result_of_routine(staying, descriptor) == 0; }));
  CHECK_FALSE(std::filesystem::is_symlink("/proc/self/fd/" + std::to_string(descriptor)));
}

TEST_CASE("a routine that destroys its connection leaves the other threads' calls alone") {
  const ThreadedProbe probe(Accepts::on_main_thread, true);
  const ClientHandle waiting = probe.connect();
  std::future<clnt_stat> call = wait_at_gate(waiting);
  REQUIRE(eventually([] { return probe_state().runs == 1; }));
  CHECK(play(probe.connect().get(), HANG_UP_UNANSWERED) == RPC_CANTRECV);
  probe_state().gate_is_open = true;
  CHECK(call.get() == RPC_SUCCESS);
}

}  // namespace rpcrdma::test
// NOLINTEND(concurrency-mt-unsafe)
