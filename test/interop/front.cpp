// Puts our server in front of this host's NFS server, so that Linux's client can judge it:
// front ADDRESS OPTIONS. It passes on one call at a time and no callback. It prints its port, and
// the counters of each connection that ends.
#include <fmt/core.h>
#include <poll.h>
#include <rpcrdma/transport.h>

#include "base/address.hpp"
#include "base/descriptor.hpp"
#include "support/messages.hpp"

namespace rpcrdma::test {
namespace {

constexpr std::uint32_t last_fragment = 0x8000'0000;

const rpcrdma_ops& ops() {
  return *rpcrdma_transport(RPCRDMA_TRANSPORT_VERSION);
}

Buffer receive(int socket, std::size_t size) {
  Buffer bytes(size);
  if (::recv(socket, bytes.data(), size, MSG_WAITALL) != std::ssize(bytes)) {
    std::abort();
  }
  return bytes;
}

void pass_on(void* context, rpcrdma_request* request) {
  const int upstream = static_cast<Descriptor*>(context)->get();
  const Buffer record = join({words({last_fragment | static_cast<std::uint32_t>(request->size)}),
                              {static_cast<const std::byte*>(request->data), request->size}});
  ::send(upstream, record.data(), record.size(), 0);
  Buffer reply;
  while (reply.empty() || load<std::uint32_t>(reply, 4) != 1) {
    reply = receive(upstream, load<std::uint32_t>(receive(upstream, 4)) - last_fragment);
  }
  const iovec piece = to_iovec(reply);
  const rpcrdma_message message{&piece, 1, nullptr};
  ops().reply(request, &message, nullptr, nullptr);
}

void print_counters(void* /*context*/, rpcrdma_connection* connection,
                    const rpcrdma_error* /*why*/) {
  std::vector<rpcrdma_counter> counters(ops().counters(connection, nullptr, 0));
  ops().counters(connection, counters.data(), counters.size());
  for (const auto& [name, value] : counters) {
    fmt::print("{}={} ", name, value);
  }
  fmt::print("\n");
}

int run(const char* address, const char* options) {
  const Address server = resolve("127.0.0.1", 2049).front();
  Descriptor upstream(::socket(AF_INET, SOCK_STREAM, 0), "socket");
  const rpcrdma_handlers handlers{nullptr, print_counters, pass_on, &upstream};
  rpcrdma_loop* loop = nullptr;
  rpcrdma_listener* listener = nullptr;
  if (::connect(upstream.get(), server.get(), server.size()) != 0 ||
      ops().loop_create(&loop, nullptr) != 0 ||
      ops().listen(loop, address, options, &handlers, &listener, nullptr) != 0) {
    return 1;
  }
  fmt::print("{}\n", Address(ops().listener_info(listener)->local).port());
  constexpr int idle_ms = 60'000;
  for (pollfd ready{ops().descriptor(loop), POLLIN, 0};
       ops().poll(loop) != 0 || ::poll(&ready, 1, idle_ms) != 0;) {
  }
  ops().loop_destroy(loop);
  return 0;
}

}  // namespace
}  // namespace rpcrdma::test

int main(int argc, char** argv) {  // NOLINT(*-exception-escape)
  static_cast<void>(std::setvbuf(stdout, nullptr, _IOLBF, 0));
  return argc == 3 ? rpcrdma::test::run(argv[1], argv[2]) : 2;
}
