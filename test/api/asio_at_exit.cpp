// Uses the C++ API from an atexit handler, which runs after the function statics that main() made
// have been destroyed.
#include <boost/asio/io_context.hpp>
#include <cstdio>
#include <cstdlib>
#include <rpcrdma/rpcrdma.hpp>

namespace {

namespace asio = boost::asio;

/// Whether one call succeeds, and a second one fails with an error that can be read.
bool calls_work() {
  asio::io_context io;
  const rpcrdma::Context context(io.get_executor());
  rpcrdma::Server server(context, "127.0.0.1:0");
  rpcrdma::Client client(context);
  const auto call = rpcrdma::call_header(1, 100003, 3, 0);
  bool worked = false;
  server.async_receive([](std::error_code, rpcrdma::Request request) {
    request.reply(asio::buffer(rpcrdma::reply_header(request.xid())));
  });
  client.async_connect("127.0.0.1:" + std::to_string(server.port()), "", [](std::error_code) {});
  client.async_call(asio::buffer(call), [&](std::error_code, const rpcrdma::Reply& reply) {
    client.close();
    server.close();
    client.async_call(asio::buffer(call), [&worked, first = reply.succeeded()](
                                              std::error_code error, const rpcrdma::Reply&) {
      worked = first && error == std::errc::not_connected && !error.message().empty();
    });
  });
  io.run();
  return worked;
}

void call_or_abort() {
  if (!calls_work()) {
    static_cast<void>(std::fputs("the calls did not work\n", stderr));
    std::abort();
  }
}

}  // namespace

int main() {  // NOLINT(*-exception-escape): that fails the test
  if (std::atexit(call_or_abort) != 0) {
    return 1;
  }
  call_or_abort();
}
