// The C++ API, with each kind of completion token.
#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/bind_executor.hpp>
#include <boost/asio/cancellation_signal.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/use_future.hpp>
#include <optional>
#include <rpcrdma/rpcrdma.hpp>
#include <thread>

#include "support/catch.hpp"
#include "support/messages.hpp"

namespace rpcrdma::test {
namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;

Buffer flat(const Reply::Buffers& buffers) {
  Buffer bytes(asio::buffer_size(buffers));
  asio::buffer_copy(asio::buffer(bytes), buffers);
  return bytes;
}

template <typename Receiver>
void echo_forever(Receiver& receiver) {  // NOLINT(misc-no-recursion)
  receiver.async_receive(
      [&receiver](std::error_code error, Request request) {  // NOLINT(misc-no-recursion)
        if (!error) {
          const Buffer reply = echo_of(request.message());
          request.reply(asio::buffer(reply));
          echo_forever(receiver);
        }
      });
}

struct Scene {
  Scene() { context.describe(echo_description()); }

  [[nodiscard]] std::string address() const {
    return setting("HOST", "127.0.0.1") + ":" + std::to_string(server.port());
  }

  template <typename Condition>
  void until(Condition condition) {
    while (!condition()) {
      REQUIRE(io.run_one_for(30s) == 1);
    }
  }

  template <typename Result>
  Result get(std::future<Result> future) {
    until([&future] { return future.wait_for(0s) == std::future_status::ready; });
    return future.get();
  }

  void connect() { get(client.async_connect(address(), "", asio::use_future)); }

  asio::io_context io;
  Context context{io.get_executor()};
  Server server{context, setting("HOST", "127.0.0.1") + ":0"};
  Client client{context};
};

// NOLINTBEGIN(*-reference-coroutine-parameters): the test outlives them
asio::awaitable<void> serve_by_reference(Server& server) {
  Request request = co_await server.async_receive(asio::use_awaitable);
  const auto header = reply_header(request.xid());
  const Bytes data = request.arguments().subspan(4);
  const std::array<asio::const_buffer, 2> reply{asio::buffer(header),
                                                asio::buffer(data.data(), data.size())};
  co_await request.async_reply(reply, asio::use_awaitable);
}

asio::awaitable<Reply> fetch(Client& client, std::string address, const Buffer& call,
                             CallOptions options) {
  co_await client.async_connect(address, "", asio::use_awaitable);
  co_return co_await client.async_call(asio::buffer(call), options, asio::use_awaitable);
}
// NOLINTEND(*-reference-coroutine-parameters)

}  // namespace

TEST_CASE("coroutines move announced memory without a copy", "[fabric]") {
  Scene scene;
  const Buffer data = noise(300'001);
  Buffer call = echo_call(1, data);
  Buffer result(data.size());
  scene.context.register_memory(call);
  scene.context.register_memory(result);
  auto served = asio::co_spawn(scene.io, serve_by_reference(scene.server), asio::use_future);
  const Reply reply = scene.get(asio::co_spawn(
      scene.io, fetch(scene.client, scene.address(), call, {.result = result}), asio::use_future));
  scene.get(std::move(served));

  CHECK(reply.succeeded());
  CHECK(reply.bulk().data() == result.data());
  CHECK((result == data));
  CHECK((flat(reply.results()) == opaque(data)));
  for (const auto& [name, value] : scene.client.counters()) {
    CHECK((!name.starts_with("bounced") || value == 0));
  }
  CHECK(scene.client.counters().at("write_chunk_bytes") == data.size());
  CHECK(scene.client.info().fabric == scene.server.fabric());
  scene.context.unregister_memory(call);
  scene.context.unregister_memory(result);
}

TEST_CASE("futures work from threads that do not run the executor", "[fabric]") {
  Scene scene;
  echo_forever(scene.server);
  std::atomic<int> right = 0;
  {
    const std::array runners{std::jthread([&] { scene.io.run(); }),
                             std::jthread([&] { scene.io.run(); })};
    CHECK_NOTHROW(scene.client.async_connect(scene.address(), "", asio::use_future).get());
    {
      std::vector<std::jthread> callers;
      for (std::uint32_t thread = 0; thread < 4; ++thread) {
        callers.emplace_back([&, thread] {
          for (std::uint32_t i = 0; i < 50; ++i) {
            const Buffer call = echo_call(thread * 100 + i, noise(200UL * i, thread));
            right += flat(scene.client.async_call(asio::buffer(call), asio::use_future)
                              .get()
                              .message()) == echo_of(call)
                         ? 1
                         : 0;
          }
        });
      }
    }
    // With nothing pending and no server open, run() returns.
    scene.server.close();
  }
  CHECK(right == 200);
}

TEST_CASE("a call can be cancelled, or time out", "[fabric]") {
  Scene scene;
  scene.connect();
  const Buffer call = null_call(1);
  asio::cancellation_signal signal;
  std::vector<std::error_code> outcomes;
  auto note = asio::bind_cancellation_slot(
      signal.slot(), [&](std::error_code error, const auto&) { outcomes.push_back(error); });

  scene.client.async_call(asio::buffer(call), note);
  Request request = scene.get(scene.server.async_receive(asio::use_future));
  signal.emit(asio::cancellation_type::terminal);
  CHECK(outcomes.empty());
  scene.until([&] { return outcomes.size() == 1; });
  CHECK_FALSE(request.reply(asio::buffer(reply_header(1))));
  scene.until([&] { return scene.client.counters().at("dropped_late") == 1; });

  scene.server.async_receive(note);
  signal.emit(asio::cancellation_type::total);
  scene.until([&] { return outcomes.size() == 2; });
  scene.client.async_call(asio::buffer(call), {.timeout = 20ms}, note);
  scene.until([&] { return outcomes.size() == 3; });
  CHECK(outcomes ==
        std::vector<std::error_code>{Errc::cancelled, Errc::cancelled, Errc::timed_out});
  CHECK(outcomes[2] == std::errc::timed_out);
}

TEST_CASE("a request that is let go unanswered does not leave its caller waiting", "[fabric]") {
  Scene scene;
  scene.connect();
  const Buffer call = null_call(1);
  std::optional<std::error_code> outcome;
  scene.client.async_call(asio::buffer(call),
                          [&](std::error_code error, const Reply&) { outcome = error; });
  scene.get(scene.server.async_receive(asio::use_future));
  scene.until([&] { return outcome.has_value(); });
  CHECK(outcome == Errc::err_chunk);
}

TEST_CASE("a second context takes its share of clients, and drains by itself", "[fabric]") {
  Scene scene;
  scene.connect();
  const Context other(scene.io.get_executor());
  Server share(other, scene.server);
  Client second(scene.context);
  scene.get(second.async_connect(scene.address(), "", asio::use_future));
  const Buffer call = null_call(1);
  auto answered = second.async_call(asio::buffer(call), asio::use_future);
  Request request = scene.get(share.async_receive(asio::use_future));

  auto drained = share.async_drain(asio::use_future);
  scene.io.run_for(100ms);
  CHECK(drained.wait_for(0s) == std::future_status::timeout);
  request.reply(asio::buffer(rpc_reply(1)));
  scene.get(std::move(drained));
  CHECK(flat(scene.get(std::move(answered)).message()) == rpc_reply(1));
  CHECK(scene.client.info().credits != 0);
}

TEST_CASE("a server calls back, and the client hears when it has to bind again", "[fabric]") {
  Scene scene;
  scene.connect();
  echo_forever(scene.client);
  const rpcrdma_info info = scene.client.info();
  CHECK(info.callback_request_size == 4068);
  CHECK(info.callback_reply_size == 4068);
  CHECK(info.callback_slots == 16);
  auto lost = scene.client.async_wait_disconnect(info.generation, asio::use_future);

  const Buffer forward = null_call(1);
  auto answered = scene.client.async_call(asio::buffer(forward), asio::use_future);
  const Request first = scene.get(scene.server.async_receive(asio::use_future));
  const Buffer callback = echo_call(1, noise(100), unbound_program);
  CHECK(flat(scene.get(first.connection().async_call(asio::buffer(callback), asio::use_future))
                 .message()) == echo_of(callback));
  CHECK(lost.wait_for(0s) == std::future_status::timeout);

  first.connection().close();
  CHECK_THROWS_AS(scene.get(std::move(lost)), boost::system::system_error);
  CHECK_THROWS_AS(
      scene.get(first.connection().async_call(asio::buffer(callback), asio::use_future)),
      boost::system::system_error);
  Request resent = scene.get(scene.server.async_receive(asio::use_future));
  CHECK(resent.connection() != first.connection());
  resent.reply(asio::buffer(reply_header(1)));
  CHECK(scene.get(std::move(answered)).succeeded());
  CHECK(scene.client.info().generation == info.generation + 1);
}

TEST_CASE("a failure to connect or listen comes with its cause") {
  Scene scene;
  std::optional<std::error_code> outcome;
  scene.client.async_connect(scene.address(), "credtis=1",
                             [&](std::error_code error) { outcome = error; });
  scene.until([&] { return outcome.has_value(); });
  CHECK(outcome == Errc::invalid_argument);
  CHECK_SAYS(scene.client.last_error(), "did you mean 'credits'");
  CHECK_NOTHROW(scene.connect());
  CHECK_THROWS_WITH(
      Server(scene.context, scene.address()),
      "cannot listen on iwarp: cannot bind " + scene.address() + ": Address already in use");
}

TEST_CASE("a handler runs on its own executor, and one that throws loses nothing") {
  Scene scene;
  echo_forever(scene.server);
  scene.connect();
  const std::array calls{null_call(1), null_call(2)};
  asio::io_context other;
  bool ran = false;
  scene.client.async_call(asio::buffer(calls[0]),
                          [](std::error_code, const Reply&) { throw std::domain_error(""); });
  scene.client.async_call(asio::buffer(calls[1]),
                          asio::bind_executor(other, [&ran](std::error_code, const Reply& reply) {
                            ran = reply.succeeded();
                          }));
  CHECK_THROWS_AS(scene.io.run(), std::domain_error);
  scene.until([&] { return other.poll() != 0; });
  CHECK(ran);
}

TEST_CASE("handlers that are pending go with their execution context") {
  const auto token = std::make_shared<int>();
  const Buffer call = null_call(1);
  {
    asio::io_context io;
    const Context context(io.get_executor());
    const auto server = std::make_shared<Server>(context, "127.0.0.1:0");
    const auto client = std::make_shared<Client>(context);
    client->async_connect("127.0.0.1:" + std::to_string(server->port()), "",
                          [](std::error_code) {});
    client->async_call(asio::buffer(call),
                       [token, client, server](std::error_code, const Reply&) {});
    io.run_for(20ms);
    CHECK(token.use_count() == 2);
  }
  CHECK(token.use_count() == 1);
}

}  // namespace rpcrdma::test
