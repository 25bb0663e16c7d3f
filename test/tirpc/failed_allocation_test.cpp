// Each allocation that the server's thread makes for one peer fails in turn, and so does the
// peer's descriptor.
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include <cstdlib>

#include "tirpc/probe_fixture.hpp"

namespace rpcrdma::test {
namespace {

thread_local bool allocations_may_fail = false;
/// How many more succeed. None fails while it is negative.
std::atomic<int> allocations_left = -1;
std::atomic<bool> failures_repeat = false;
std::atomic<bool> allocation_has_failed = false;
std::atomic<bool> eventfd_fails = false;

bool next_allocation_fails() {
  if (!allocations_may_fail) {
    return false;
  }
  int left = allocations_left;
  while (left >= (failures_repeat ? 1 : 0) &&
         !allocations_left.compare_exchange_weak(left, left - 1)) {
  }
  allocation_has_failed = allocation_has_failed || left == 0;
  return left == 0;
}

/// Connects, makes calls of each kind, and leaves. False if a batch has a gap that nobody reported.
bool visit(const std::string& address) {
  probe_state().noted = 0;
  const ClientHandle client(rpcrdma_clnt_create(address.c_str(), PROBE, PROBE_V2,
                                                "reconnect_timeout=0,connect_timeout=200ms"));
  if (!client) {
    return true;
  }
  timeval timeout{0, 200'000};
  clnt_control(client.get(), CLSET_TIMEOUT, &timeout);
  bool told = !echoes(client.get(), noise(20'000));
  constexpr unsigned count = 20;
  for (unsigned number = 0; number < count && !told; ++number) {
    told = post(client.get(), number) != RPC_SUCCESS;
  }
  return told || ping(client.get()) != RPC_SUCCESS || probe_state().noted == count;
}

/// A server whose allocations may fail, and a client that is connected before any does.
struct FailingServer {
  FailingServer() { REQUIRE(ping(bystander.get()) == RPC_SUCCESS); }

  Probe probe{{.loop = [] {
    allocations_may_fail = true;
    svc_run();
  }}};
  ClientHandle bystander = probe.connect();
  std::string address = Address(rpcrdma_clnt_info(bystander.get())->peer).to_string();
};

}  // namespace

TEST_CASE("a failed allocation in the server costs at most the peer that it was for") {
  failures_repeat = GENERATE(false, true);
  const FailingServer server;
  int successes = 0;
  for (allocation_has_failed = true; allocation_has_failed.exchange(false); ++successes) {
    CAPTURE(failures_repeat.load(), successes);
    allocations_left = successes;
    CHECK(visit(server.address));
    // The server sees the visitor leave before it sees this call.
    const clnt_stat meanwhile = ping(server.bystander.get());
    allocations_left = -1;
    REQUIRE(meanwhile == RPC_SUCCESS);
  }
  CHECK(successes > 10);
  CHECK(echoes(server.probe.connect().get(), noise(20'000)));
  CHECK(rpcrdma_clnt_info(server.bystander.get())->generation == 1);
}

TEST_CASE("a server with no descriptor for a new peer closes that connection, and logs why") {
  ErrorLog log;
  const FailingServer server;
  eventfd_fails = true;
  const ClientHandle refused(
      rpcrdma_clnt_create(server.address.c_str(), PROBE, PROBE_V2, "reconnect_timeout=0"));
  CHECK((!refused || ping(refused.get()) != RPC_SUCCESS));
  CHECK(ping(server.bystander.get()) == RPC_SUCCESS);
  eventfd_fails = false;
  CHECK(ping(server.probe.connect().get()) == RPC_SUCCESS);
  CHECK(rpcrdma_clnt_info(server.bystander.get())->generation == 1);
  CHECK_SAYS(log.text(), "closed the connection of");
  CHECK_SAYS(log.text(), "Too many open files");
}

}  // namespace rpcrdma::test

// In place of a low RLIMIT_NOFILE, since UBSan needs free descriptors to check an object's type.
// NOLINTNEXTLINE(*-inconsistent-declaration-parameter-name)
[[gnu::visibility("default")]] int eventfd(unsigned count, int flags) noexcept {
  if (rpcrdma::test::allocations_may_fail && rpcrdma::test::eventfd_fails) {
    errno = EMFILE;
    return -1;
  }
  return static_cast<int>(::syscall(SYS_eventfd2, count, flags));
}

// NOLINTBEGIN(*-no-malloc,misc-const-correctness,*-inconsistent-declaration-parameter-name)
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return rpcrdma::test::next_allocation_fails() ? nullptr : std::malloc(size);
}

void* operator new(std::size_t size) {
  void* memory = operator new(size, std::nothrow);
  return memory != nullptr ? memory : throw std::bad_alloc();
}

[[gnu::noinline]] void operator delete(void* memory) noexcept {
  std::free(memory);
}

[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept {
  std::free(memory);
}
// NOLINTEND(*-no-malloc,misc-const-correctness,*-inconsistent-declaration-parameter-name)
