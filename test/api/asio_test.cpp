// The C++ API, with each kind of completion token.
#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/bind_executor.hpp>
#include <boost/asio/cancellation_signal.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <optional>
#include <thread>

#include "api/asio_scene.hpp"

namespace rpcrdma::test {
namespace {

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
    const bool is_copied = is_on_siw() && name == "bounced_unregistrable_bytes";
    CHECK((!name.starts_with("bounced") || value == (is_copied ? data.size() : 0)));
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
  CHECK(info.callback_request_size == 5092);
  CHECK(info.callback_reply_size == 5092);
  CHECK(info.callback_slots == 16);
  auto lost = scene.client.async_wait_disconnect(info.generation, asio::use_future);

  const Buffer forward = null_call(1);
  auto answered = scene.client.async_call(asio::buffer(forward), asio::use_future);
  Request first = scene.get(scene.server.async_receive(asio::use_future));
  const Buffer callback = echo_call(1, noise(100), unbound_program);
  CHECK(flat(scene.get(first.connection().async_call(asio::buffer(callback), asio::use_future))
                 .message()) == echo_of(callback));
  CHECK(lost.wait_for(0s) == std::future_status::timeout);

  first.connection().close();
  CHECK_THROWS_AS(scene.get(std::move(lost)), boost::system::system_error);
  CHECK_THROWS_AS(
      scene.get(first.connection().async_call(asio::buffer(callback), asio::use_future)),
      boost::system::system_error);
  const Connection old = first.connection();
  first.reply(asio::buffer(reply_header(1)));  // its resend waits for that
  Request resent = scene.get(scene.server.async_receive(asio::use_future));
  CHECK(resent.connection() != old);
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

TEST_CASE("a server hands out no request of a connection that has ended", "[fabric]") {
  Scene scene;
  scene.connect();
  const std::array calls{null_call(1), null_call(2), null_call(3), null_call(4)};
  auto answered = scene.client.async_call(asio::buffer(calls[0]), asio::use_future);
  Request first = scene.get(scene.server.async_receive(asio::use_future));
  const Connection accepted = first.connection();
  first.reply(asio::buffer(reply_header(1)));
  scene.get(std::move(answered));
  scene.client.async_call(asio::buffer(calls[1]), asio::detached);
  scene.client.async_call(asio::buffer(calls[2]), asio::detached);
  scene.until([&] { return accepted.counters().at("calls_received") == 3; });

  // The first request goes to a receiver whose handler has yet to run; the second stays queued.
  asio::io_context late;
  std::optional<std::uint32_t> received;
  scene.server.async_receive(asio::bind_executor(
      late,
      [&](std::error_code error, const Request& next) { received = error ? 0 : next.xid(); }));
  scene.io.poll();
  auto ended = accepted.async_wait_disconnect(1, asio::use_future);
  if (GENERATE(true, false)) {
    scene.client.close();
  } else {
    accepted.close();
    scene.client.close();
  }
  CHECK_THROWS(scene.get(std::move(ended)));

  Client other(scene.context);
  scene.get(other.async_connect(scene.address(), "", asio::use_future));
  other.async_call(asio::buffer(calls[3]), asio::detached);
  scene.until([&] { return late.poll(), received.has_value(); });
  CHECK(received == 4);
}

TEST_CASE("a server that was busy notices a disconnect before it hands out a queued request") {
  Scene scene;
  scene.connect();
  const std::array calls{null_call(1), null_call(2)};
  std::optional<Connection> accepted;
  {
    asio::io_context own;
    Client client{Context(own.get_executor())};
    const auto until = [&](auto condition) {
      while (!condition()) {
        own.poll();
        own.restart();
        scene.io.poll();
      }
    };
    client.async_connect(scene.address(), "", asio::detached);
    auto answered = client.async_call(asio::buffer(calls[0]), asio::use_future);
    scene.server.async_receive([&](std::error_code, Request request) {
      accepted = request.connection();
      request.reply(asio::buffer(reply_header(1)));
    });
    until([&] { return answered.wait_for(0s) == std::future_status::ready; });
    client.async_call(asio::buffer(calls[1]), asio::detached);
    until([&] { return accepted->counters().at("calls_received") == 2; });
    client.close();
    own.run();
  }
  std::this_thread::sleep_for(20ms);
  scene.client.async_call(asio::buffer(calls[0]), asio::detached);
  CHECK(scene.get(scene.server.async_receive(asio::use_future)).xid() == 1);
}

TEST_CASE("a client hands out no callback of a connection that it has lost", "[fabric]") {
  Scene scene;
  scene.connect();
  const std::array calls{null_call(1), null_call(2), null_call(3)};
  scene.client.async_call(asio::buffer(calls[0]), asio::detached);
  Request first = scene.get(scene.server.async_receive(asio::use_future));
  first.connection().async_call(asio::buffer(calls[1]), asio::detached);
  scene.until([&] { return scene.client.counters().at("calls_received") == 1; });
  first.connection().close();
  first.reply(asio::buffer(reply_header(1)));  // its resend waits for that

  const Request resent = scene.get(scene.server.async_receive(asio::use_future));
  resent.connection().async_call(asio::buffer(calls[2]), asio::detached);
  CHECK(scene.get(scene.client.async_receive(asio::use_future)).xid() == 3);
}

}  // namespace rpcrdma::test
