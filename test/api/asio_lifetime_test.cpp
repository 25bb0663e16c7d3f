// The C++ API's objects, destroyed in any order or used when empty. ASan judges most of this.
#include <algorithm>
#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/bind_executor.hpp>
#include <boost/asio/cancellation_signal.hpp>
#include <boost/asio/deferred.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/strand.hpp>
#include <optional>

#include "api/asio_scene.hpp"
#include "support/rig.hpp"

namespace rpcrdma::test {
namespace {

/// One of each object, and a pending operation of each kind.
struct BusyObjects {
  enum class Part : std::uint8_t { io, context, client, server, request, reply };

  explicit BusyObjects(bool on_strand) {
    context.emplace(on_strand ? asio::any_io_executor(asio::make_strand(*io)) : io->get_executor());
    context->describe(echo_description());
    server.emplace(*context, "127.0.0.1:0", "spin_us=0");
    client.emplace(*context);
    client->async_connect("127.0.0.1:" + std::to_string(server->port()), "spin_us=0", handler());

    client->async_call(asio::buffer(first_call),
                       [this](std::error_code, Reply answer) { reply = std::move(answer); });
    receive().reply(asio::buffer(echo_of(first_call)));
    while (!reply) {
      io->run_one();
    }
    call(2);
    call(3);
    request = receive();
    Request other = receive();
    const auto answer = std::make_shared<Buffer>(echo_of(other.message()));
    other.async_reply(asio::buffer(*answer), handler(answer));
    call(4);
    const auto callback = std::make_shared<Buffer>(null_call(5));
    request->connection().async_call(asio::buffer(*callback), handler(callback));
    client->async_wait_disconnect(1, handler());
    client->async_receive(handler());
    server->async_receive(handler());
    server->async_drain(handler());
  }

  /// A handler that owns the bytes of its operation.
  struct Handler {
    void operator()(const auto&... /*results*/) const {}
    std::shared_ptr<int> counted;
    std::shared_ptr<Buffer> bytes;
  };
  Handler handler(std::shared_ptr<Buffer> bytes = {}) const { return {handlers, std::move(bytes)}; }

  void call(std::uint32_t xid) {
    const auto message = std::make_shared<Buffer>(echo_call(xid, Buffer(20'000)));
    client->async_call(asio::buffer(*message), handler(message));
  }

  Request receive() {
    Request received;
    server->async_receive([&](std::error_code, Request next) { received = std::move(next); });
    while (!received) {
      io->run_one();
    }
    return received;
  }

  void destroy(Part part) {
    switch (part) {
      case Part::io:
        io.reset();
        break;
      case Part::context:
        context.reset();
        break;
      case Part::client:
        client.reset();
        break;
      case Part::server:
        server.reset();
        break;
      case Part::request:
        CHECK((Buffer(request->message().begin(), request->message().end()) ==
               echo_call(2, Buffer(20'000))));
        request.reset();
        break;
      case Part::reply:
        CHECK((flat(reply->message()) == echo_of(first_call)));
        reply.reset();
        break;
    }
  }

  const Buffer first_call = echo_call(1, noise(100));
  const std::shared_ptr<int> handlers = std::make_shared<int>();
  std::unique_ptr<asio::io_context> io = std::make_unique<asio::io_context>();
  std::optional<Context> context;
  std::optional<Server> server;
  std::optional<Client> client;
  std::optional<Request> request;
  std::optional<Reply> reply;
};

}  // namespace

TEST_CASE("objects and their execution context can be destroyed in any order") {
  using enum BusyObjects::Part;
  std::array order{io, context, client, server, request, reply};
  const bool runs_between = GENERATE(false, true);
  static_cast<void>(BusyObjects(false));  // opens what the process keeps for good
  const std::ptrdiff_t descriptors = open_descriptors();
  int count = 0;
  do {
    CAPTURE(runs_between, order);
    BusyObjects objects(++count % 7 == 0);
    for (const auto part : order) {
      objects.destroy(part);
      if (objects.io && runs_between) {
        objects.io->poll();
      }
      REQUIRE((objects.io || objects.handlers.use_count() == 1));
    }
    REQUIRE(open_descriptors() == descriptors);
  } while (std::ranges::next_permutation(order).found);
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

TEST_CASE("a call that was not sent is not read when its client or execution context goes") {
  const bool handler_owns_client = GENERATE(true, false);
  Scene scene;
  const Buffer first = null_call(1);
  asio::io_context io;
  auto client = std::make_shared<Client>(Context(io.get_executor()));
  client->async_connect(scene.address(), "", asio::detached);
  auto answered = client->async_call(asio::buffer(first), asio::use_future);
  echo_forever(scene.server);
  while (answered.wait_for(0s) != std::future_status::ready) {
    io.poll();
    scene.io.poll();
  }
  // The first call wakes the loop, so that the second waits for the next poll.
  client->async_call(asio::buffer(first), asio::detached);
  // Like most local variables, this one is destroyed before `client` and `io`.
  const Buffer second = echo_call(2, noise(1000));
  client->async_call(asio::buffer(second), [owner = handler_owns_client ? client : nullptr](
                                               std::error_code, const Reply&) {});
}

TEST_CASE("objects that outlive their execution context are closed") {
  BusyObjects objects(GENERATE(false, true));
  const Connection accepted = objects.request->connection();
  objects.io.reset();

  CHECK(objects.client->counters().empty());
  CHECK(accepted.info().credits == 0);
  CHECK(objects.request->reply(asio::buffer(reply_header(2))) == Errc::not_connected);
  CHECK_THROWS_AS(Server(*objects.context, "127.0.0.1:0"), std::system_error);
  objects.call(6);
  objects.server->async_receive(objects.handler());
  Client(*objects.context).async_connect("127.0.0.1:1", "", objects.handler());
  CHECK(objects.handlers.use_count() == 1);
}

TEST_CASE("a request can be answered only once") {
  Scene scene;
  scene.connect();
  const Buffer call = null_call(1);
  const auto answer = reply_header(1);
  auto answered = scene.client.async_call(asio::buffer(call), asio::use_future);
  Request request = scene.get(scene.server.async_receive(asio::use_future));
  if (GENERATE(true, false)) {
    CHECK_FALSE(request.reply(asio::buffer(answer)));
  } else {
    scene.get(request.async_reply(asio::buffer(answer), asio::use_future));
  }

  CHECK_FALSE(request);
  CHECK(request.reply(asio::buffer(answer)) == Errc::invalid_argument);
  std::optional<std::error_code> outcome;
  request.async_reply(asio::buffer(answer), [&](std::error_code error) { outcome = error; });
  CHECK_FALSE(outcome);
  scene.until([&] { return outcome.has_value(); });
  CHECK(outcome == Errc::invalid_argument);
  CHECK(request.xid() == 0);
  CHECK(request.arguments().empty());
  CHECK(scene.get(std::move(answered)).succeeded());
  CHECK(request.connection().counters().at("replies_sent") == 1);
}

TEST_CASE("objects that are empty or moved from refuse their work") {
  Scene scene;
  const Buffer call = null_call(1);
  Request request;
  CHECK(request.reply(asio::buffer(call)) == Errc::invalid_argument);
  CHECK(request.message().empty());
  CHECK_THROWS_AS(request.async_reply(asio::buffer(call), asio::detached), std::system_error);
  CHECK_THROWS_AS(request.connection(), std::system_error);

  const Client client = std::move(scene.client);
  scene.client.close();
  CHECK_THROWS_AS(scene.client.async_connect("", "", asio::detached), std::system_error);
  CHECK_THROWS_AS(scene.client.async_call(asio::buffer(call), asio::detached), std::system_error);
  CHECK_THROWS_AS(scene.client.async_receive(asio::detached), std::system_error);
  CHECK_THROWS_AS(scene.client.async_wait_disconnect(1, asio::detached), std::system_error);
  CHECK_THROWS_AS(scene.client.info(), std::system_error);
  CHECK_THROWS_AS(scene.client.last_error(), std::system_error);

  Server server = std::move(scene.server);
  scene.server.close();
  CHECK_THROWS_AS(scene.server.port(), std::system_error);
  CHECK_THROWS_AS(scene.server.async_receive(asio::detached), std::system_error);
  CHECK_THROWS_AS(scene.server.async_drain(asio::detached), std::system_error);
  CHECK_THROWS_AS(Server(scene.context, scene.server), std::system_error);

  // Moving a Context copies it, so it is never empty.
  const Context context = std::move(scene.context);  // NOLINT(*-move-const-arg)
  scene.server = std::move(server);
  scene.client = Client(scene.context);
  CHECK_NOTHROW(scene.connect());
}

TEST_CASE("a client stays the owner when a Connection is moved out of it") {
  Scene scene;
  scene.connect();
  const Connection connection = std::move(scene.client);  // NOLINT(*-slicing, *-move-const-arg)
  scene.client = Client(scene.context);
  CHECK(connection.counters().empty());
}

TEST_CASE("a deferred connect that starts after its client has gone is cancelled") {
  Scene scene;
  auto connect = Client(scene.context).async_connect(scene.address(), "", asio::deferred);
  std::optional<std::error_code> outcome;
  std::move(connect)([&](std::error_code error) { outcome = error; });
  scene.until([&] { return outcome.has_value(); });
  CHECK(outcome == Errc::cancelled);
}

TEST_CASE("a cancellation signal may go before or after the execution context") {
  auto signal = std::make_unique<asio::cancellation_signal>();
  auto scene = std::make_unique<Scene>();
  scene->server.async_receive(asio::bind_cancellation_slot(signal->slot(), asio::detached));
  if (GENERATE(true, false)) {
    signal.reset();
    scene.reset();
  } else {
    scene.reset();
    signal->emit(asio::cancellation_type::terminal);
  }
}

TEST_CASE("a request whose handler is destroyed unrun does not leave its caller waiting") {
  Scene scene;
  scene.connect();
  const Buffer call = null_call(1);
  std::optional<std::error_code> outcome;
  {
    asio::io_context never_run;
    scene.server.async_receive(asio::bind_executor(never_run, asio::detached));
    scene.client.async_call(asio::buffer(call),
                            [&](std::error_code error, const Reply&) { outcome = error; });
    // A second client's request can only come after the first was given to its receiver.
    Client other(scene.context);
    scene.get(other.async_connect(scene.address(), "", asio::use_future));
    other.async_call(asio::buffer(call), asio::detached);
    scene.get(scene.server.async_receive(asio::use_future));
  }
  scene.until([&] { return outcome.has_value(); });
  CHECK(outcome == Errc::err_chunk);
}

TEST_CASE("a handler may destroy every object and then throw") {
  BusyObjects objects(GENERATE(false, true));
  objects.client->async_wait_disconnect(0, [&objects](std::error_code) {
    using enum BusyObjects::Part;
    for (const auto part : {context, client, server, request, reply}) {
      objects.destroy(part);
    }
    throw std::domain_error("");
  });
  CHECK_THROWS_AS(objects.io->run(), std::domain_error);
  objects.io->run();
  CHECK(objects.handlers.use_count() == 1);
}

}  // namespace rpcrdma::test
