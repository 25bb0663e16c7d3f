// 16 threads echo 1 MiB over one libtirpc handle at RPCRDMA_TEST_HOST, for a test that limits
// locked memory. It prints the fabric, the calls that came back right, and the waits for memory.
#include <fmt/format.h>
#include <sys/prctl.h>

#include <csignal>

#include "support/clients.hpp"
#include "support/messages.hpp"
#include "tirpc/probe_server.hpp"

namespace rpcrdma::test {
namespace {

[[noreturn]] void serve(const std::string& host, int to_parent) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  SVCXPRT* xprt = rpcrdma_svc_create((host + ":0").c_str(), nullptr);
  if (xprt != nullptr && svc_reg(xprt, PROBE, PROBE_V2, probe_2, nullptr) != FALSE &&
      ::write(to_parent, &xprt->xp_port, sizeof xprt->xp_port) > 0) {
    svc_run();
  }
  ::_exit(1);
}

bool echoes(CLIENT* client, Buffer data) {
  Buffer back(data.size());
  blob argument{static_cast<u_int>(data.size()), reinterpret_cast<char*>(data.data())};
  blob result{0, reinterpret_cast<char*>(back.data())};
  return probe_echo_2(&argument, &result, client) == RPC_SUCCESS && same(back, data);
}

int run() {
  const std::string host = setting("HOST", "127.0.0.1");
  std::array<int, 2> ends{};
  if (::pipe(ends.data()) == 0 && ::fork() == 0) {
    serve(host, ends[1]);
  }
  ::close(ends[1]);
  u_short port = 0;
  const ClientHandle client(
      ::read(ends[0], &port, sizeof port) > 0
          ? rpcrdma_clnt_create(fmt::format("{}:{}", host, port).c_str(), PROBE, PROBE_V2, nullptr)
          : nullptr);
  timeval patience{300, 0};
  if (!client || clnt_control(client.get(), CLSET_TIMEOUT, &patience) == FALSE) {
    return 1;
  }
  std::atomic<int> right = 0;
  {
    std::vector<std::jthread> threads;
    for (std::uint32_t thread = 0; thread < 16; ++thread) {
      threads.emplace_back([&, thread] {
        for (const std::uint32_t seed : {thread, ~thread}) {
          right += echoes(client.get(), noise(mib, seed)) ? 1 : 0;
        }
      });
    }
  }
  fmt::print("{}: {} calls, {} waits\n", rpcrdma_clnt_info(client.get())->fabric, right.load(),
             counters_of(client.get()).at("memory_waits"));
  return 0;
}

}  // namespace
}  // namespace rpcrdma::test

int main() {  // NOLINT(*-exception-escape)
  return rpcrdma::test::run();
}
