// A server and a client in one process, with the C++ API and coroutines.
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <iostream>
#include <random>
#include <rpcrdma/rpcrdma.hpp>

namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;

constexpr std::uint32_t calls = 3;

asio::awaitable<void> serve(std::shared_ptr<rpcrdma::Server> server) {
  for (std::uint32_t i = 0; i < calls; ++i) {
    rpcrdma::Request request = co_await server->async_receive(asio::use_awaitable);
    const auto reply = rpcrdma::reply_header(request.xid());
    co_await request.async_reply(asio::buffer(reply), asio::use_awaitable);
  }
}

asio::awaitable<void> ping(rpcrdma::Context context, std::string address) {
  rpcrdma::Client client(context);
  co_await client.async_connect(address, "credits=8", asio::use_awaitable);
  const rpcrdma::CallOptions options{.timeout = 5s};
  int replies = 0;
  std::uint32_t xid = std::random_device()();
  for (std::uint32_t i = 0; i < calls; ++i) {
    const auto call = rpcrdma::call_header(++xid, 100003, 3, 0);
    const rpcrdma::Reply reply =
        co_await client.async_call(asio::buffer(call), options, asio::use_awaitable);
    replies += reply.succeeded() ? 1 : 0;
  }
  std::cout << replies << " replies over " << client.info().fabric << '\n';
}

void rethrow(const std::exception_ptr& error) {
  if (error) {
    std::rethrow_exception(error);
  }
}

}  // namespace

int main() try {
  asio::io_context io;
  const rpcrdma::Context context(io.get_executor());
  const auto server = std::make_shared<rpcrdma::Server>(context, "127.0.0.1:0");
  asio::co_spawn(io, serve(server), rethrow);
  asio::co_spawn(io, ping(context, "127.0.0.1:" + std::to_string(server->port())),
                 [&server](const std::exception_ptr& error) {
                   server->close();
                   rethrow(error);
                 });
  io.run();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
