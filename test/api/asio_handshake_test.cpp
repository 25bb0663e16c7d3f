// A client of the C++ API that has a handshake under way, and nothing pending.
#include <poll.h>

#include <boost/asio/detached.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <thread>

#include "api/asio_scene.hpp"

namespace rpcrdma::test {
namespace {

/// The client has an io_context of its own, which no server keeps running.
struct LoneClient {
  /// Returns when the client's io_context has run out of work. `server` runs meanwhile.
  std::chrono::nanoseconds run_beside(asio::io_context& server) {
    const auto began = std::chrono::steady_clock::now();
    server.restart();
    const std::jthread thread([&server] { server.run(); });
    io.restart();
    io.run();
    server.stop();
    return std::chrono::steady_clock::now() - began;
  }

  asio::io_context io;
  Client client{Context(io.get_executor())};
};

/// Its kernel takes connections, and nobody answers them.
struct SilentServer {
  SilentServer(const char* host, std::uint16_t port)
      : acceptor(io, {asio::ip::make_address(host), port}) {}

  bool first_peer_has_left() {
    auto socket = acceptor.accept();
    pollfd hang_up{socket.native_handle(), POLLRDHUP, 0};
    return ::poll(&hang_up, 1, 5000) == 1;
  }

  asio::io_context io;
  asio::ip::tcp::acceptor acceptor;
};

}  // namespace

TEST_CASE("a client with nothing pending finishes its other handshakes") {
  Scene scene;
  asio::io_context late;
  const Server second(Context(late.get_executor()),
                      "127.0.0.2:" + std::to_string(scene.server.port()));
  LoneClient lone;
  std::jthread answers_late;
  lone.client.async_connect(scene.address(), "addresses=127.0.0.2", [&](std::error_code) {
    answers_late = std::jthread([&late] {
      std::this_thread::sleep_for(20ms);
      late.run();
    });
  });
  const auto time = lone.run_beside(scene.io);
  late.stop();
  CHECK(lone.client.info().connecting == 0);
  // On a busy machine the second server may have been too late.
  CHECK((lone.client.counters().at("path1_up") == 1 || time >= 250ms));
}

TEST_CASE("a client with nothing pending gives up a silent address, and keeps its other path") {
  Scene scene;
  echo_forever(scene.server);
  SilentServer silent("127.0.0.2", scene.server.port());
  LoneClient lone;
  lone.client.async_connect(scene.address(), "addresses=127.0.0.2,connect_timeout=60s",
                            asio::detached);
  CHECK(lone.run_beside(scene.io) < 30s);
  CHECK(silent.first_peer_has_left());

  const Buffer call = null_call(1);
  auto answered = lone.client.async_call(asio::buffer(call), asio::use_future);
  CHECK(lone.run_beside(scene.io) < 30s);
  CHECK(answered.get().succeeded());
  CHECK(lone.client.info().generation == 1);
}

TEST_CASE("a reconnect whose call has timed out is given up, and the next call makes another") {
  Scene scene;
  LoneClient lone;
  lone.client.async_connect(scene.address(), "connect_timeout=60s", asio::detached);
  lone.run_beside(scene.io);
  auto lost = lone.client.async_wait_disconnect(1, asio::use_future);
  scene.server.close();
  lone.run_beside(scene.io);
  CHECK_THROWS(lost.get());

  const Buffer call = null_call(1);
  {
    SilentServer silent("127.0.0.1", scene.server.port());
    lone.client.async_call(asio::buffer(call), {.timeout = 200ms}, asio::detached);
    CHECK(lone.run_beside(scene.io) < 30s);
    CHECK(silent.first_peer_has_left());
  }
  scene.server = Server(scene.context, scene.address());
  echo_forever(scene.server);
  auto answered = lone.client.async_call(asio::buffer(call), asio::use_future);
  lone.run_beside(scene.io);
  CHECK(answered.get().succeeded());
}

}  // namespace rpcrdma::test
