#include <deque>

#include "bench/peer.hpp"
#include "support/clients.hpp"
#include "tirpc/probe_server.hpp"

namespace rpcrdma::bench {
namespace {

/// The largest that libtirpc takes.
constexpr u_int tcp_buffer = 256 * kib;

clnt_stat call(CLIENT* client, std::string_view op, std::vector<char>& buffer) {
  auto size = static_cast<u_int>(buffer.size());
  blob data{size, buffer.data()};
  if (op == "write") {
    return probe_write_2(&data, &size, client);
  }
  if (op == "read") {
    return probe_read_2(&size, &data, client);
  }
  return clnt_call(client, 0, test::xdr_proc(xdr_void), nullptr, test::xdr_proc(xdr_void), nullptr,
                   (timeval{25, 0}));
}

}  // namespace

void serve_rpcgen(const Arguments& arguments) {
  const Descriptor socket = listen_on(arguments.address());
  SVCXPRT* xprt = arguments.on_tcp() ? svc_vc_create(socket.get(), tcp_buffer, tcp_buffer)
                                     : rpcrdma_svc_create(arguments.address().to_string().c_str(),
                                                          arguments.text("options").c_str());
  require(xprt != nullptr && svc_reg(xprt, PROBE, PROBE_V2, probe_2, nullptr) != FALSE,
          rpcrdma_last_error());
  announce_port(arguments.on_tcp() ? Address::of_socket(socket.get()).port() : xprt->xp_port);
  svc_run();
}

void call_rpcgen(const Arguments& arguments) {
  sockaddr_storage address = arguments.address().storage();
  const netbuf where{sizeof address, arguments.address().size(), &address};
  const Descriptor socket = arguments.on_tcp() ? connect_to(arguments.address()) : Descriptor();
  const test::ClientHandle client(
      socket ? clnt_vc_create(socket.get(), &where, PROBE, PROBE_V2, tcp_buffer, tcp_buffer)
             : rpcrdma_clnt_create(arguments.address().to_string().c_str(), PROBE, PROBE_V2,
                                   arguments.text("options").c_str()));
  require(client != nullptr, rpcrdma_last_error());
  const std::string op = arguments.text("op");

  std::deque<Meter> meters;
  std::atomic<bool> failed = false;
  {
    std::vector<std::jthread> threads;
    while (threads.size() < arguments.number("threads", 1)) {
      threads.emplace_back([&, &meter = meters.emplace_back(arguments.length())] {
        std::vector<char> buffer(arguments.number("size"), 'w');
        for (Time now = Clock::now(), began = now; !failed && meter.record(began, now);
             now = Clock::now()) {
          began = now;
          if (call(client.get(), op, buffer) != RPC_SUCCESS) {
            failed = true;
          }
        }
      });
    }
  }
  require(!failed, "a call failed");
  for (; meters.size() > 1; meters.pop_back()) {
    meters.front().merge(meters.back());
  }
  meters.front().print();
}

}  // namespace rpcrdma::bench
