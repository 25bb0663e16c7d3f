// As little as a program can do on the C table, to set the C++ API against.
#include <poll.h>

#include <rpcrdma/rpc.hpp>

#include "bench/peer.hpp"
#include "support/table.hpp"

namespace rpcrdma::bench {
namespace {

using test::ops;

struct BareLoop : Immovable {
  BareLoop() { require(ops().loop_create(&loop, nullptr) == 0, "no loop"); }
  ~BareLoop() { ops().loop_destroy(loop); }

  void run_while(const auto& condition) const {
    for (pollfd ready{ops().descriptor(loop), POLLIN, 0}; condition();) {
      if (ops().poll(loop) == 0 && condition()) {
        ::poll(&ready, 1, -1);
      }
    }
  }

  rpcrdma_loop* loop = nullptr;
};

/// One call at a time.
struct BareCaller {
  struct Totals {
    std::uint32_t calls = 0;
    std::uint32_t sent = 0;
    std::uint32_t answered = 0;
  };

  void call() {
    store(message, 0, ++totals.sent);
    const iovec piece = to_iovec(message);
    const rpcrdma_call call{{&piece, 1, nullptr}, {}, 0, 0, on_done, this, 0};
    require(table.call(connection, &call, nullptr, nullptr) == 0, "a call was refused");
  }

  // NOLINTNEXTLINE(*-exception-escape): a failure is to end the program
  static void on_done(void* context, rpcrdma_reply* reply) noexcept {
    auto& caller = *static_cast<BareCaller*>(context);
    require(reply->results != 0, "a call failed");
    caller.table.release(reply);
    ++caller.totals.answered;
    if (caller.totals.sent < caller.totals.calls) {
      caller.call();
    }
  }

  const rpcrdma_ops& table;
  rpcrdma_connection* connection;
  Totals& totals;
  std::array<std::byte, 40> message = call_header(0, 100003, 3, 0);
};

}  // namespace

void serve_bare(const Arguments& arguments) {
  const BareLoop bare;
  const auto answer = [](void* table, rpcrdma_request* request) {
    const auto reply = reply_header(request->xid);
    const iovec piece = to_iovec(reply);
    const rpcrdma_message message{&piece, 1, nullptr};
    static_cast<rpcrdma_ops*>(table)->reply(request, &message, nullptr, nullptr);
  };
  rpcrdma_ops table = ops();
  const rpcrdma_handlers handlers{nullptr, nullptr, answer, &table};
  rpcrdma_listener* listener = nullptr;
  require(ops().listen(bare.loop, arguments.address().to_string().c_str(),
                       arguments.text("options").c_str(), &handlers, &listener, nullptr) == 0,
          "cannot listen");
  announce_port(Address(ops().listener_info(listener)->local).port());
  bare.run_while([] { return true; });
}

void call_bare(const Arguments& arguments) {
  const BareLoop bare;
  rpcrdma_connection* connection = nullptr;
  require(ops().connect(bare.loop, arguments.address().to_string().c_str(),
                        arguments.text("options").c_str(), nullptr, &connection, nullptr) == 0,
          "cannot connect");
  BareCaller::Totals totals{.calls = static_cast<std::uint32_t>(arguments.number("calls"))};
  std::vector callers(arguments.number("depth"), BareCaller{ops(), connection, totals});
  std::ranges::for_each(callers, &BareCaller::call);
  bare.run_while([&totals] { return totals.answered != totals.sent; });
}

}  // namespace rpcrdma::bench
