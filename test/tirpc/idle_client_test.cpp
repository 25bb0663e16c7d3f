// What a client's handle holds while it makes no calls.
#include <filesystem>

#include "base/descriptor.hpp"
#include "tirpc/probe_fixture.hpp"

namespace rpcrdma::test {
namespace {

std::ptrdiff_t thread_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

}  // namespace

TEST_CASE("an idle client gives its pool memory back, and then has no thread", "[fabric]") {
  const Probe probe;
  const std::array clients{probe.connect(), probe.connect(), probe.connect()};
  const std::ptrdiff_t threads = thread_count();
  const Buffer data = noise(500'000);
  blob argument = blob_of(data);
  u_int size = 0;
  REQUIRE(probe_write_2(&argument, &size, clients[0].get()) == RPC_SUCCESS);
  blob result{};
  REQUIRE(probe_read_2(&size, &result, clients[1].get()) == RPC_SUCCESS);
  clnt_freeres(clients[1].get(), xdr_proc(xdr_blob), &result);
  REQUIRE(post(clients[2].get(), 0, data) == RPC_SUCCESS);

  for (const ClientHandle& client : clients) {
    REQUIRE(eventually([&] { return counters_of(client.get()).at("pool_bytes") == 0; }));
  }
  CHECK(eventually([&] { return thread_count() <= threads; }));
  CHECK(post(clients[2].get(), 1) == RPC_SUCCESS);
  CHECK(eventually([] { return probe_state().noted == 2; }));
}

TEST_CASE("a client that makes only small calls has no thread") {
  const Probe probe;
  const std::ptrdiff_t threads = thread_count();
  const ClientHandle client = probe.connect();
  for (int i = 0; i < 100; ++i) {
    REQUIRE(echoes(client.get(), noise(3000)));
  }
  CHECK(thread_count() <= threads);
}

TEST_CASE("a client with nothing to call is polled until its handshakes are over") {
  const Probe probe({.host = "127.0.0.1"});
  const Address server(rpcrdma_clnt_info(probe.connect().get())->peer);
  // The server's second address answers no handshake, until the test closes the socket.
  const auto listen_silently = [second = resolve("127.0.0.2", server.port()).front()] {
    Descriptor socket(::socket(AF_INET, SOCK_STREAM, 0));
    socket.set_option(SOL_SOCKET, SO_REUSEADDR, 1);
    REQUIRE(::bind(socket.get(), second.get(), second.size()) == 0);
    REQUIRE(::listen(socket.get(), 1) == 0);
    return socket;
  };
  Descriptor silent = listen_silently();
  const std::ptrdiff_t threads = thread_count();
  const ClientHandle client = probe.connect("addresses=127.0.0.2");
  const auto connecting = [&] { return rpcrdma_clnt_info(client.get())->connecting; };
  REQUIRE(connecting() == 1);
  silent = Descriptor();
  REQUIRE(eventually([&] { return connecting() == 0; }));
  REQUIRE(eventually([&] { return thread_count() <= threads; }));

  // A call takes the first address, and has the second dialled again.
  silent = listen_silently();
  REQUIRE(eventually([&] { return ping(client.get()) == RPC_SUCCESS && connecting() == 1; }));
  silent = Descriptor();
  CHECK(eventually([&] { return connecting() == 0; }));
}

TEST_CASE("a small message takes no memory by the size of max_message") {
  const Probe probe({.options = "max_message=1024M", .routine = [](unsigned, SVCXPRT* xprt) {
                       return probe_state().recalled =
                                  static_cast<unsigned>(counters_of(xprt).at("pool_bytes"));
                     }});
  const ClientHandle client = probe.connect("max_message=1024M");
  REQUIRE(echoes(client.get(), noise(100'000)));
  CHECK(counters_of(client.get()).at("pool_bytes") < 2 * mib);
  REQUIRE(run_routine(client.get(), 0) == RPC_SUCCESS);
  CHECK(probe_state().recalled < 2 * mib);
}

}  // namespace rpcrdma::test
