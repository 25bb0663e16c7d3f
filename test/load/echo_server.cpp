#include "load/echo_server.hpp"

#include <poll.h>
#include <unistd.h>

#include "base/address.hpp"
#include "support/messages.hpp"
#include "support/table.hpp"

namespace rpcrdma::test {
namespace {

void echo(void* /*context*/, rpcrdma_request* request) {
  const Bytes call(static_cast<const std::byte*>(request->data), request->size);
  const Buffer header = rpc_reply(request->xid);
  const std::array pieces{
      to_iovec(header),
      to_iovec(call.subspan(std::min(call.size(), request->arguments + word_size)))};
  const rpcrdma_message message{pieces.data(), pieces.size(), nullptr};
  ops().reply(request, &message, nullptr, nullptr);
}

}  // namespace

int serve(int line, const char* options) {
  const rpcrdma_handlers handlers{nullptr, nullptr, echo, nullptr};
  const std::string address = setting("HOST", "127.0.0.1") + ":0";
  rpcrdma_loop* loop = nullptr;
  rpcrdma_listener* listener = nullptr;
  if (ops().loop_create(&loop, nullptr) != 0 ||
      ops().describe(loop, &echo_description(), nullptr) != 0 ||
      ops().listen(loop, address.c_str(), options, &handlers, &listener, nullptr) != 0) {
    return 1;
  }
  const std::uint16_t port = Address(ops().listener_info(listener)->local).port();
  if (::write(line, &port, sizeof port) != sizeof port) {
    return 1;
  }
  for (std::array<pollfd, 2> set{{{ops().descriptor(loop), POLLIN, 0}, {line, POLLIN, 0}}};
       set[1].revents == 0;) {
    ::poll(set.data(), set.size(), ops().poll(loop) != 0 ? 0 : -1);
  }
  ops().loop_destroy(loop);
  return 0;
}

}  // namespace rpcrdma::test
