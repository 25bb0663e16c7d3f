// A server and a client of the C++ API on one io_context.
#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/use_future.hpp>
#include <rpcrdma/rpcrdma.hpp>

#include "support/catch.hpp"
#include "support/messages.hpp"

namespace rpcrdma::test {

namespace asio = boost::asio;
using namespace std::chrono_literals;

inline Buffer flat(const Reply::Buffers& buffers) {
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

}  // namespace rpcrdma::test
