// pipe-client ADDRESS OPTIONS: makes the RPC calls that come on standard input, many at a time.
//
// Each call comes after its size, as an XDR word. Each outcome goes to standard output as five
// words and then the reply, or the error's text: the errno value or 0, the connection's generation,
// its local port, the counter `retransmits`, and the size of what follows.
#include <netinet/in.h>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/write.hpp>
#include <iostream>
#include <rpcrdma/rpcrdma.hpp>

namespace {

namespace asio = boost::asio;
using Pipe = asio::posix::stream_descriptor;

void report(Pipe& output, const rpcrdma::Client& client, std::error_code error,
            const rpcrdma::Reply& reply) {
  const rpcrdma_info info = client.info();
  sockaddr_in local{};
  std::memcpy(&local, &info.local, sizeof local);
  const rpcrdma::Reply::Buffers body =
      error ? rpcrdma::Reply::Buffers{asio::buffer(reply.error_text())} : reply.message();
  asio::write(output, asio::buffer(rpcrdma::xdr_words(
                          error.value(), info.generation, ntohs(local.sin_port),
                          client.counters()["retransmits"], asio::buffer_size(body))));
  asio::write(output, body);
}

asio::awaitable<void> make_calls(std::string address, std::string options) {
  const auto executor = co_await asio::this_coro::executor;
  Pipe input(executor, STDIN_FILENO);
  Pipe output(executor, STDOUT_FILENO);
  rpcrdma::Client client{rpcrdma::Context(executor)};
  co_await client.async_connect(address, options, asio::use_awaitable);
  for (;;) {
    std::uint32_t size = 0;
    boost::system::error_code ended;
    co_await asio::async_read(input, asio::buffer(&size, sizeof size),
                              asio::redirect_error(asio::use_awaitable, ended));
    if (ended) {
      co_return;
    }
    const auto call = std::make_shared<std::vector<std::byte>>(ntohl(size));
    co_await asio::async_read(input, asio::buffer(*call), asio::use_awaitable);
    client.async_call(asio::buffer(*call),
                      [&, call](std::error_code error, const rpcrdma::Reply& reply) {
                        // Calls are cancelled only by the end of this coroutine and its variables.
                        if (error != rpcrdma::Errc::cancelled) {
                          report(output, client, error, reply);
                        }
                      });
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    throw std::invalid_argument("Usage: pipe-client ADDRESS OPTIONS");
  }
  asio::io_context io(1);
  asio::co_spawn(io, make_calls(argv[1], argv[2]), [](const std::exception_ptr& error) {
    if (error) {
      std::rethrow_exception(error);
    }
  });
  io.run();
} catch (const std::exception& error) {
  std::cerr << "pipe-client: " << error.what() << '\n';
  return 1;
}
