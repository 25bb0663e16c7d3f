// Many connections of one server, and the memory that they share. The clock is simulated.
#include <list>

#include "support/catch.hpp"
#include "support/stack.hpp"

namespace rpcrdma::test {
namespace {

using namespace std::chrono_literals;

constexpr Duration stall_timeout = 30s;

enum class Conduct : std::uint8_t {
  healthy,
  /// It answers nothing after its call.
  silent,
  /// It answers until the server has given it memory.
  stalls_with_memory,
};

/// A client, and its connection at the server, which runs only when an event loop would run it.
struct Peer final : memory::Waker, Immovable {
  Peer(const protocol::Environment& environment, std::string_view options,
       const std::shared_ptr<sim::Network>& on)
      : network(on),
        client(Role::client, "probe_interval=0"),
        callbacks(Options::parse(options), environment.catalog),
        server(Role::server, Options::parse(options), environment, callbacks, this) {
    auto [near, far] = network->connect(client.config(), client.config());
    client.attach(std::move(near));
    server.attach(std::move(far));
  }

  void wake() noexcept override { is_woken = true; }

  /// False if nothing happened.
  bool step(Time now) {
    bool worked = client.step();
    const bool stalls = has_called && (conduct == Conduct::silent ||
                                       (conduct == Conduct::stalls_with_memory &&
                                        server.resources().request_quota.claimed() != 0));
    network->pace = stalls ? 0 : SIZE_MAX;
    worked |= server.poll();
    network->pace = SIZE_MAX;
    if (!worked && !std::exchange(is_woken, false) && due > now) {
      return false;
    }
    ++runs;
    server.keep_time(now);
    server.flush();
    while (protocol::Request* request = server.responder().take_request()) {
      server.responder().reply(*request, Gather(echo_of(request->message)), nullptr,
                               protocol::Lent::no);
      server.flush();
    }
    if (server.state() == protocol::Connection::State::failed) {
      ended = server.detach();
    }
    due = server.next_due(now);
    return true;
  }

  std::shared_ptr<sim::Network> network;
  Stack client;
  protocol::CallQueue callbacks;
  protocol::Connection server;
  Conduct conduct = Conduct::healthy;
  bool has_called = false;
  bool is_woken = false;
  Time due = never;
  std::size_t runs = 0;
  Error ended;
};

struct Site {
  explicit Site(std::string server_options, std::size_t lock_limit = SIZE_MAX)
      : options(std::move(server_options)), budget(lock_limit) {
    environment.catalog.describe(echo_description());
  }

  Peer& connect(const std::shared_ptr<sim::Network>& network =
                    std::make_shared<sim::Network>(sim::Device{})) {
    Peer& peer = peers.emplace_back(environment, options, network);
    settle();
    return peer;
  }

  Outcome& call(Peer& peer, Conduct conduct, std::size_t size) {
    peer.conduct = conduct;
    peer.has_called = true;
    Outcome& outcome = peer.client.call(echo_call(++xid, noise(size)));
    settle();
    return outcome;
  }

  void settle() {
    for (int idle = 0; idle < 3; ++idle) {
      for (Peer& peer : peers) {
        idle = peer.step(now) ? 0 : idle;
      }
    }
  }

  /// Returns how long that took.
  Duration wait_for(const Outcome& outcome) {
    const Time start = now;
    while (outcome.times_finished == 0) {
      now = std::ranges::min_element(peers, {}, &Peer::due)->due;
      REQUIRE(now != never);
      settle();
    }
    REQUIRE((outcome.reply == echo_of(outcome.message)));
    return now - start;
  }

  std::string options;
  memory::Budget budget;
  protocol::Environment environment{{}, {}, &budget};
  Time now;
  std::uint32_t xid = 0;
  std::list<Peer> peers;
};

}  // namespace

TEST_CASE("stalled peers do not keep a healthy one waiting, and waiting costs nothing") {
  // A healthy call in the middle of the crowd is told from it only by its answer.
  const auto [conduct, before, after] = GENERATE(table<Conduct, int, int>({
      {Conduct::silent, 60, 0},
      {Conduct::silent, 30, 30},
      {Conduct::stalls_with_memory, 60, 0},
      {Conduct::stalls_with_memory, 2, 58},
  }));
  constexpr std::size_t size = 100 * kib;
  Site site("process_memory=450K");
  Peer& healthy = site.connect();
  for (int i = 0; i < before; ++i) {
    site.call(site.connect(), conduct, size);
  }
  const Outcome& outcome = site.call(healthy, Conduct::healthy, size);
  for (int i = 0; i < after; ++i) {
    site.call(site.connect(), conduct, size);
  }
  REQUIRE(outcome.times_finished == 0);

  CHECK(site.wait_for(outcome) <= 3 * stall_timeout);
  CHECK(std::ranges::max_element(site.peers, {}, &Peer::runs)->runs < 40);
  CHECK(site.budget.claimed[1] <= 450 * kib);
}

TEST_CASE("idle pool memory and calls together keep within process_memory") {
  Site site("process_memory=4M");
  for (int i = 0; i < 2; ++i) {
    site.wait_for(site.call(site.connect(), Conduct::healthy, 400 * kib));
  }
  REQUIRE(site.budget.idle > mib);
  for (int i = 0; i < 10; ++i) {
    site.call(site.connect(), Conduct::stalls_with_memory, 250 * kib);
    CHECK(site.budget.claimed[1] + site.budget.idle + site.budget.slack <= 4 * mib + 8 * kib);
  }
}

TEST_CASE("a server keeps locked memory for chunks, and turns further peers away") {
  // Such as mlx5's queues, which only the kernel counts.
  const std::size_t queues = GENERATE(0UL, 164UL) * kib;
  const std::size_t size = GENERATE(1024UL, 2500UL) * kib;
  const auto network = std::make_shared<sim::Network>(sim::Device{});
  std::size_t locked_by_queues = 0;
  Site site("", 8 * mib);
  site.budget.ask_kernel = [&] {
    return memory::Memlock{.limit = 8 * mib, .pinned = network->locked[1] + locked_by_queues};
  };
  const auto connect = [&]() -> Peer& {
    locked_by_queues += queues;
    Peer& peer = site.connect(network);
    locked_by_queues -= peer.ended ? queues : 0;
    return peer;
  };

  Peer& first = connect();
  site.wait_for(site.call(first, Conduct::healthy, size));
  while (!connect().ended) {
    REQUIRE(site.peers.size() < 64);
  }
  CHECK(site.peers.size() > (queues == 0 ? 36U : 15U));
  CHECK_SAYS(site.peers.back().ended.text, "RLIMIT_MEMLOCK is 8192 KiB");
  CHECK(site.peers.back().client.ended.code == Errc::connection_lost);
  CHECK(site.budget.lasting + locked_by_queues + size + 512 * kib <= 8 * mib);

  std::next(site.peers.begin())->server.fail(Error(Errc::connection_lost));
  locked_by_queues -= queues;
  std::next(site.peers.begin())->is_woken = true;
  site.settle();
  CHECK_FALSE(connect().ended);
}

TEST_CASE("a peer gets stall_timeout anew for each 16 MiB that it moves") {
  const bool keeps_up = GENERATE(true, false);
  Pair pair("probe_interval=0", "", Wiring(sim::Device{.max_transfer = SIZE_MAX}));
  REQUIRE(pair.echoes(null_call(1)));
  pair.server.hold = true;
  pair.client.call(
      rpc_call(2, described_program, 1, echo_one, join({words({0}), opaque(Buffer(60 * mib))})));
  pair.client.step();
  pair.client.step();

  // The watchdog ticks four times in `stall_timeout`.
  protocol::Connection& server = pair.server.connection;
  Time now;
  for (int tick = 1; pair.server.held.empty() && !pair.server.ended; ++tick) {
    pair.wiring.network->pace = tick % (keeps_up ? 3 : 7) == 0 ? 1 : 0;
    pair.server.step();
    now = std::min(server.next_due(now), now + stall_timeout / 4);
    server.keep_time(now);
  }
  CHECK(pair.server.held.size() == (keeps_up ? 1 : 0));
  CHECK(now - Time() > stall_timeout);
}

}  // namespace rpcrdma::test
