// The program's routines may throw.
#include "tirpc/callback_fixture.hpp"

namespace rpcrdma::test {
namespace {

/// A std::exception for an even number, and another type for an odd one.
unsigned throw_number(unsigned number, SVCXPRT* /*xprt*/) {
  if (number % 2 == 0) {
    throw std::runtime_error("the routine has failed");
  }
  throw number;
}

/// Counts what it catches in `recalled`.
void serve_despite_exceptions() {
  while (svc_pollfd != nullptr) {
    try {
      poll_loop();
    } catch (...) {
      ++probe_state().recalled;
    }
  }
}

}  // namespace

TEST_CASE("an exception from a dispatch routine leaves the server's loop, which can go on") {
  const Probe probe({.loop = serve_despite_exceptions, .routine = throw_number});
  const bool on_rdma = GENERATE(false, true);
  const auto connect = [&] { return on_rdma ? probe.connect() : probe.connect_tcp(); };
  const ClientHandle other = connect();
  for (unsigned number = 0; number < 2; ++number) {
    const ClientHandle client = connect();
    REQUIRE(run_routine(client.get(), number, timeval{}) == RPC_TIMEDOUT);
    REQUIRE(eventually([&] { return probe_state().recalled == number + 1; }));
    CHECK(ping(client.get()) == RPC_SUCCESS);
    CHECK(ping(other.get()) == RPC_SUCCESS);
  }
}

TEST_CASE("an exception from a callback's routine is logged, and answered with SYSTEM_ERR") {
  ErrorLog log;
  const auto routine = [](unsigned number, SVCXPRT* xprt) {
    if (number != 0) {
      return throw_number(number, xprt);
    }
    const ClientHandle back = callback_handle(xprt);
    return probe_state().recalled = run_routine(back.get(), 1) == RPC_SYSTEMERROR &&
                                            run_routine(back.get(), 2) == RPC_SYSTEMERROR &&
                                            ping(back.get()) == RPC_SUCCESS
                                        ? 1
                                        : 0;
  };
  const Probe probe({.routine = routine});
  const ClientHandle client = probe.connect();
  serve_callbacks(client);
  REQUIRE(run_routine(client.get(), 0) == RPC_SUCCESS);
  CHECK(probe_state().recalled == 1);
  CHECK_SAYS(log.text(), "the routine has failed");
}

TEST_CASE("an exception from a results routine leaves no reply behind") {
  const Probe probe;
  const ClientHandle client = probe.connect();
  const auto decode = +[](XDR*, void*) -> bool_t { throw std::runtime_error("no results"); };
  u_int size = 100'000;
  CHECK(clnt_call(client.get(), PROBE_READ, xdr_proc(xdr_u_int), &size, xdr_proc(decode), nullptr,
                  patience) == RPC_SYSTEMERROR);
  CHECK(counters_of(client.get()).at("pool_busy_bytes") == 0);
}

}  // namespace rpcrdma::test
