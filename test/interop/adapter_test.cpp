// What the connections of a loop share of the device at RPCRDMA_TEST_HOST.
#include "interop/adapter.hpp"

#include <fcntl.h>

#include <set>

#include "support/rig.hpp"

namespace rpcrdma::test {
namespace {

/// A server and its clients, with a loop for each side.
struct Scene {
  /// Returns the client's queue pair.
  ibv_qp* connect() {
    if (server.listener == nullptr) {
      server.listen("fabric=verbs");
      client.address = server.address;
    }
    connections.push_back(client.connect("fabric=verbs"));
    REQUIRE(echoes(connections.back()));
    return std::prev(adapter.pairs.end(), 2)->qp;
  }

  /// Polls each loop only when its descriptor or its last poll says so.
  void until(const std::function<bool()>& condition) {
    while (!condition()) {
      std::array<pollfd, 2> ready{
          {{ops().descriptor(client.loop), POLLIN, 0}, {ops().descriptor(server.loop), POLLIN, 0}}};
      const bool is_busy = client.again || server.again;
      REQUIRE(::poll(ready.data(), ready.size(), is_busy ? 0 : 30'000) >= (is_busy ? 0 : 1));
      client.again = (client.again || ready[0].revents != 0) && ops().poll(client.loop) != 0;
      server.again = (server.again || ready[1].revents != 0) && ops().poll(server.loop) != 0;
    }
  }

  bool echoes(rpcrdma_connection* connection, std::size_t size = 100) {
    const Result& result = client.call(connection, echo_call(++xid, noise(size)));
    until([&result] { return result.times_done != 0; });
    UNSCOPED_INFO(result.error_text);
    return result.reply == echo_of(result.message);
  }

  /// For each connection, after a call that has to succeed.
  std::vector<std::uint64_t> reconnects() {
    std::vector<std::uint64_t> counts;
    for (rpcrdma_connection* each : connections) {
      REQUIRE(echoes(each));
      counts.push_back(counter(each, "reconnects"));
    }
    return counts;
  }

  Adapter adapter;
  Rig server;
  Rig client;
  std::vector<rpcrdma_connection*> connections;
  std::uint32_t xid = 0;
};

using Counts = std::vector<std::uint64_t>;

std::uintptr_t number(const void* object) {
  return reinterpret_cast<std::uintptr_t>(object);
}

}  // namespace

TEST_CASE("the connections of a loop share a queue that has room for all their work") {
  Scene scene;
  const bool resizes = scene.adapter.resizes_queues = GENERATE(true, false);
  constexpr std::size_t count = 8;
  std::set<ibv_cq*> clients_queues;
  for (std::size_t i = 0; i < count; ++i) {
    clients_queues.insert(scene.connect()->send_cq);
    std::map<ibv_cq*, std::size_t> needed;
    for (const Adapter::Pair& pair : scene.adapter.pairs) {
      REQUIRE(pair.qp->recv_cq == pair.qp->send_cq);
      REQUIRE((needed[pair.qp->send_cq] += pair.entries) <=
              scene.adapter.queues.at(pair.qp->send_cq).entries);
    }
  }
  CHECK(clients_queues.size() == (resizes ? 1 : 4));
  CHECK(scene.adapter.queues.size() == 2 * clients_queues.size());
  CHECK(scene.reconnects() == Counts(count));

  std::set<ibv_pd*> domains;
  for (const Adapter::Pair& pair : scene.adapter.pairs) {
    domains.insert(pair.qp->pd);
  }
  CHECK(domains.size() == 2 * count);

  REQUIRE(scene.adapter.pairs[0].qp->context->num_comp_vectors > 1);
  CHECK(scene.adapter.queues.at(scene.adapter.pairs[0].qp->send_cq).vector !=
        scene.adapter.queues.at(scene.adapter.pairs[1].qp->send_cq).vector);

  std::ranges::for_each(scene.connections, ops().close);
  scene.until([&scene] { return scene.adapter.queues.empty(); });
}

TEST_CASE("connections that end with work outstanding harm no neighbour and no successor") {
  Scene scene;
  scene.connect();
  for (int round = 0; round < 4; ++round) {
    scene.connect();
    CHECK(scene.reconnects() == Counts{0, 0});
    for (int call = 0; call < 30; ++call) {
      scene.client.call(scene.connections.back(), echo_call(++scene.xid, noise(5000)));
    }
    ops().flush(scene.client.loop);
    ops().close(scene.connections.back());
    scene.connections.pop_back();
    CHECK(scene.echoes(scene.connections.front(), 5000));
  }
  CHECK(scene.reconnects() == Counts{0});
}

TEST_CASE("an asynchronous event ends the connections that it concerns, and says why") {
  Scene scene;
  const ibv_qp* first = scene.connect();
  scene.connect();
  const auto expect = [&](ibv_event_type type, std::uintptr_t element, std::string_view cause,
                          const Counts& reconnects) {
    scene.until([&scene] { return !scene.client.again && !scene.server.again; });
    scene.adapter.raise(first->context, type, element);
    scene.until([&scene] { return scene.client.error.code != 0; });
    CHECK_SAYS(std::data(scene.client.error.text), cause);
    CHECK(scene.reconnects() == reconnects);
    CHECK(scene.adapter.unacknowledged_events == 0);
  };
  SECTION("queue pair") {
    scene.adapter.raise(first->context, IBV_EVENT_PORT_ERR, 2);
    scene.adapter.raise(first->context, IBV_EVENT_COMM_EST, number(first));
    expect(IBV_EVENT_QP_FATAL, number(first), "fatal error on the connection", {1, 0});
  }
  SECTION("completion queue") {
    expect(IBV_EVENT_CQ_ERR, number(first->send_cq), "completion queue", {1, 1});
  }
  SECTION("device") {
    expect(IBV_EVENT_DEVICE_FATAL, 0, "the RDMA device has failed", {1, 1});
  }
}

TEST_CASE("an event that came while nobody polled costs a client no call") {
  Scene scene;
  scene.adapter.raise(scene.connect()->context, IBV_EVENT_PORT_ERR, 1);
  ::usleep(2000);
  const Result& unsafe =
      scene.client.call(scene.connections.front(), echo_call(7, noise(9), unbound_program));
  scene.until([&unsafe] { return unsafe.times_done != 0; });
  CHECK(unsafe.error == 0);
  CHECK(scene.reconnects() == Counts{1});
}

TEST_CASE("the events of librdmacm's context are left to the program") {
  Scene scene;
  scene.connect();
  int count = 0;
  const std::unique_ptr<ibv_context*, decltype(&::rdma_free_devices)> contexts(
      ::rdma_get_devices(&count), ::rdma_free_devices);
  REQUIRE(count > 0);
  for (const ibv_context* context : std::span(contexts.get(), static_cast<std::size_t>(count))) {
    CHECK((::fcntl(context->async_fd, F_GETFL) & O_NONBLOCK) == 0);
    for (const Adapter::Pair& pair : scene.adapter.pairs) {
      CHECK(pair.qp->context != context);
    }
  }
}

TEST_CASE("a loop's queue pairs are in its thread domain, where the provider has them") {
  Scene scene;
  scene.adapter.has_thread_domains = true;
  scene.connect();
  scene.connect();
  CHECK(scene.echoes(scene.connections.front(), 20'000));
  CHECK(scene.adapter.thread_domains == 2);
  CHECK(scene.adapter.pairs[0].thread_domain == scene.adapter.pairs[2].thread_domain);
  CHECK(scene.adapter.pairs[1].thread_domain == scene.adapter.pairs[3].thread_domain);
  CHECK(scene.adapter.pairs[0].thread_domain != scene.adapter.pairs[1].thread_domain);

  std::ranges::for_each(scene.connections, ops().close);
  scene.until([&scene] { return scene.adapter.queues.empty(); });
  CHECK(scene.adapter.thread_domains + scene.adapter.parent_domains.size() == 0);
}

TEST_CASE("memory is registered with relaxed ordering, unless the device refuses that") {
  Scene scene;
  const bool relaxes = scene.adapter.relaxes_ordering = GENERATE(true, false);
  scene.connect();  // the first listener and connection try out the device
  scene.adapter.strict_regions = 0;
  scene.connect();
  CHECK(scene.echoes(scene.connections.front(), 20'000));
  CHECK((scene.adapter.relaxed_regions != 0) == relaxes);
  CHECK((scene.adapter.strict_regions == 0) == relaxes);
}

}  // namespace rpcrdma::test
