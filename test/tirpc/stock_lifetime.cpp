// A client that knows nothing of RDMA, and makes calls while its process forks or ends.
//   stock-lifetime SCENARIO HOST PORT [MILLISECONDS]
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <iostream>
#include <thread>
#include <utility>
#include <vector>

#include "base/address.hpp"
#include "stock.h"
#include "support/clients.hpp"

// From rpcgen -m.
extern "C" void stock_3(svc_req* request, SVCXPRT* xprt);

// NOLINTBEGIN(concurrency-mt-unsafe)
namespace rpcrdma::test {
namespace {

Address server;
/// How long the first call of a batch keeps the server busy.
u_int busy_ms = 0;
CLIENT* first_client = nullptr;

void require(bool condition, const char* what) {
  if (!condition) {
    std::cerr << what << " failed\n";
    ::_exit(1);
  }
}

CLIENT* connect() {
  sockaddr_storage address = server.storage();
  int socket = RPC_ANYSOCK;
  CLIENT* client =
      clnttcp_create(reinterpret_cast<sockaddr_in*>(&address), STOCK, STOCK_V3, &socket, 0, 0);
  require(client != nullptr, "clnttcp_create");
  return client;
}

void ping(CLIENT* client) {
  require(clnt_call(client, NULLPROC, xdr_proc(xdr_void), nullptr, xdr_proc(xdr_void), nullptr,
                    (timeval{60, 0})) == RPC_SUCCESS,
          "a call");
}

void connect_and_ping() {
  ping(ClientHandle(connect()).get());
}

/// 200 calls. The last has a results routine, which makes stock libtirpc send them all.
void send_batch() {
  constexpr int count = 200;
  for (int i = 0; i < count; ++i) {
    u_int delay_ms = i == 0 ? busy_ms : 0;
    const bool is_last = i == count - 1;
    require(clnt_call(first_client, STOCK_NOTE, xdr_proc(xdr_u_int), &delay_ms,
                      is_last ? xdr_proc(xdr_void) : nullptr, nullptr,
                      timeval{}) == (is_last ? RPC_TIMEDOUT : RPC_SUCCESS),
            "a batched call");
  }
  std::cout << "sent\n" << std::flush;
}

/// Returns only by exit() from a signal handler, which says how many calls have been accepted.
void send_until_signalled() {
  static std::atomic<unsigned> accepted;
  static_cast<void>(std::signal(SIGTERM, [](int) {  // NOLINT(*-signal-handler,cert-*)
    std::cout << accepted << "\n" << std::flush;
    std::exit(0);
  }));
  for (u_int delay_ms = 0;; ++accepted) {
    require(clnt_call(first_client, STOCK_NOTE, xdr_proc(xdr_u_int), &delay_ms, nullptr, nullptr,
                      timeval{}) == RPC_SUCCESS,
            "a batched call");
    if (accepted == 0) {
      require(::write(STDOUT_FILENO, "sent\n", 5) == 5, "write");
    }
  }
}

/// It is made before anything of the library, and so destroyed after it.
struct AtStaticDestruction {
  ~AtStaticDestruction() {
    if (action != nullptr) {
      action();
    }
  }
  void (*action)() = nullptr;
} at_static_destruction;

void ping_and_connect() {
  ping(first_client);
  connect_and_ping();
}

void leave_threads_calling() {
  static std::atomic<unsigned> rounds;
  for (int i = 0; i < 4; ++i) {
    std::thread([i] {
      for (;; ++rounds) {
        i % 2 == 0 ? ping(first_client) : connect_and_ping();
      }
    }).detach();
  }
  while (rounds < 8) {
    std::this_thread::yield();
  }
  // So that the threads get to call after everything else has been destroyed.
  at_static_destruction.action = [] {
    for (const unsigned before = rounds; rounds < before + 200;) {
      std::this_thread::yield();
    }
  };
}

/// Forks when told that its other thread is inside svc_reg(), waiting for rpcbind.
void fork_while_registering() {
  const std::jthread registering([] {
    const int socket = ::socket(AF_INET, SOCK_STREAM, 0);
    const Address local = server.with_port(0);
    require(::bind(socket, local.get(), local.size()) == 0 && ::listen(socket, 1) == 0, "listen");
    svc_reg(svc_vc_create(socket, 0, 0), STOCK, STOCK_V3, stock_3, nullptr);
  });
  std::cin.get();
  std::cout << "forking\n" << std::flush;
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(10);
    svc_unreg(STOCK, STOCK_V3);
    ::_exit(0);
  }
  int status = 1;
  require(::waitpid(child, &status, 0) == child && status == 0, "the child");
}

void play(const std::string& scenario) {
  if (scenario == "fork_while_registering") {
    fork_while_registering();
    return;
  }
  if (scenario == "calls_at_exit" || scenario == "batch_at_exit") {
    require(std::atexit(scenario == "calls_at_exit" ? ping_and_connect : send_batch) == 0,
            "atexit");
  }
  first_client = connect();
  ping(first_client);
  if (scenario.starts_with("batch")) {
    const u_int later = scenario == "batch_at_exit" ? std::exchange(busy_ms, 0) : 0;
    send_batch();
    busy_ms = later;
  }
  if (scenario == "batch_and_destroy") {
    clnt_destroy(first_client);
    ::_exit(0);
  } else if (scenario == "calls_in_destructor") {
    at_static_destruction.action = ping_and_connect;
  } else if (scenario == "threads_at_exit") {
    leave_threads_calling();
  } else if (scenario == "exit_on_signal") {
    send_until_signalled();
  } else if (scenario == "call_when_told") {
    std::cout << "connected\n" << std::flush;
    std::cin.get();
    ping(first_client);
  }
}

}  // namespace
}  // namespace rpcrdma::test

int main(int argc, char** argv) {  // NOLINT(*-exception-escape)
  const std::vector<std::string> words(argv, std::next(argv, argc));
  rpcrdma::test::server =
      rpcrdma::resolve(words.at(2), static_cast<std::uint16_t>(std::stoi(words.at(3)))).front();
  rpcrdma::test::busy_ms = words.size() > 4 ? std::stoi(words[4]) : 0;
  rpcrdma::test::play(words.at(1));
}
// NOLINTEND(concurrency-mt-unsafe)
