// Replies that a server gives after its dispatch routine has returned.
#include <future>

#include "tirpc/probe_fixture.hpp"

namespace rpcrdma::test {
namespace {

constexpr rpcvers_t deferring_version = 7;
constexpr rpcproc_t defer = 1;

/// The calls that the routine has left unanswered.
class Deferred {
 public:
  struct Call {
    SVCXPRT* xprt;
    u_int argument;
  };

  static void prepare(SVCXPRT* listener) {
    calls_.clear();
    svc_reg(listener, PROBE, deferring_version, dispatch, nullptr);
  }
  static std::vector<Call> wait_for(std::size_t count) {
    std::vector<Call> all;
    REQUIRE(eventually([&] {
      const std::scoped_lock lock(mutex_);
      return (all = calls_).size() >= count;
    }));
    return all;
  }

 private:
  static void dispatch(svc_req* request, SVCXPRT* xprt) {
    u_int argument = 0;
    if (request->rq_proc != defer) {
      svc_sendreply(xprt, xdr_proc(xdr_void), nullptr);
    } else if (svc_getargs(xprt, xdr_proc(xdr_u_int), &argument) != FALSE) {
      const std::scoped_lock lock(mutex_);
      calls_.push_back({xprt, argument});
    }
  }

  static inline std::mutex mutex_;
  static inline std::vector<Call> calls_;
};

ClientHandle connect_deferring(const Probe& probe, const char* options = nullptr) {
  ClientHandle client = probe.connect(options);
  rpcvers_t version = deferring_version;
  clnt_control(client.get(), CLSET_VERS, &version);
  return client;
}

/// The result, or the status with the top bit set.
u_int call_deferred(CLIENT* client, u_int argument, timeval timeout = patience) {
  u_int result = 0;
  const clnt_stat status = clnt_call(client, defer, xdr_proc(xdr_u_int), &argument,
                                     xdr_proc(xdr_u_int), &result, timeout);
  return status == RPC_SUCCESS ? result : 0x8000'0000 | status;
}

bool answer(const Deferred::Call& call) {
  u_int doubled = 2 * call.argument;
  return svc_sendreply(call.xprt, xdr_proc(xdr_u_int), &doubled) != FALSE;
}

}  // namespace

TEST_CASE("late replies to the threads of one handle each reach their own caller", "[fabric]") {
  constexpr u_int threads = 8;
  const Probe probe({.prepare = Deferred::prepare});
  const ClientHandle client = connect_deferring(probe);
  REQUIRE(ping(client.get()) == RPC_SUCCESS);
  for (u_int round = 0; round < 2; ++round) {
    std::vector<std::future<u_int>> results;
    for (u_int i = 0; i < threads; ++i) {
      results.push_back(std::async(std::launch::async, call_deferred, client.get(), i, patience));
    }
    const auto calls = Deferred::wait_for(std::size_t{round + 1} * threads);
    CHECK(ping(client.get()) == RPC_SUCCESS);
    CHECK(std::all_of(calls.rbegin(), calls.rbegin() + threads, answer));
    for (u_int i = 0; i < threads; ++i) {
      CHECK(results[i].get() == 2 * i);
    }
  }
}

TEST_CASE("calls that get no reply keep neither their credits nor an SVCXPRT of their own") {
  const Probe probe({.options = "credits=4", .prepare = Deferred::prepare});
  const ClientHandle client = connect_deferring(probe);
  REQUIRE(ping(client.get()) == RPC_SUCCESS);
  for (u_int i = 0; i < 12; ++i) {
    CHECK(call_deferred(client.get(), i, {0, 5000}) == (0x8000'0000 | RPC_TIMEDOUT));
    const auto calls = Deferred::wait_for(i + 1);
    CHECK(calls.back().xprt == calls.front().xprt);
    REQUIRE(ping(client.get()) == RPC_SUCCESS);
  }
  CHECK(counters_of(client.get()).at("reconnects") == 0);
}

TEST_CASE("a late reply on a connection that has ended fails, and touches no freed memory") {
  const Probe probe({.prepare = Deferred::prepare});
  ClientHandle client = connect_deferring(probe);
  call_deferred(client.get(), 1, {0, 5000});
  const Deferred::Call call = Deferred::wait_for(1).front();
  client.reset();
  // These are served after the end of the first connection.
  REQUIRE(ping(probe.connect().get()) == RPC_SUCCESS);
  REQUIRE(ping(probe.connect().get()) == RPC_SUCCESS);
  CHECK_FALSE(answer(call));
  CHECK_SAYS(rpcrdma_last_error(), "comes too late");
}

TEST_CASE("another implementation gets a late reply, or else its credit") {
  const Probe probe({.prepare = Deferred::prepare});
  const ClientHandle client = connect_deferring(probe, "extensions=off");
  CHECK(call_deferred(client.get(), 1) == (0x8000'0000 | RPC_CANTRECV));
  CHECK_FALSE(answer(Deferred::wait_for(1).back()));

  // The server now knows that its program replies late.
  auto result = std::async(std::launch::async, call_deferred, client.get(), 21, patience);
  const Deferred::Call call = Deferred::wait_for(2).back();
  REQUIRE(ping(probe.connect().get()) == RPC_SUCCESS);
  CHECK(answer(call));
  CHECK(result.get() == 42);
}

}  // namespace rpcrdma::test
