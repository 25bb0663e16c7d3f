// The same rpcgen program over stock libtirpc's TCP and over the built-in fabric, with client and
// server in two processes on loopback. Rounds alternate, and only their ratios mean much.
#include <fmt/core.h>
#include <netinet/tcp.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <functional>
#include <vector>

#include "base/address.hpp"
#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "support/clients.hpp"
#include "tirpc/probe_server.hpp"

namespace rpcrdma::test {
namespace {

using Clock = std::chrono::steady_clock;
constexpr int rounds = 7;
constexpr std::chrono::milliseconds round_length(400);
/// The largest that libtirpc takes.
constexpr u_int tcp_buffer = 256 * kib;

struct Work {
  std::string_view name;
  rpcproc_t procedure;
  u_int size = 0;
  unsigned threads = 1;
  bool announced = false;
  const char* options = "";
};

void require(bool condition, std::string_view what) {
  if (!condition) {
    throw std::runtime_error(fmt::format("{}: {}", what, rpcrdma_last_error()));
  }
}

Descriptor tcp_socket() {
  Descriptor socket(::socket(AF_INET, SOCK_STREAM, 0), "socket");
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return socket;
}

/// A process that serves on one transport; on RDMA if there are `options`.
class ServerProcess {
 public:
  explicit ServerProcess(const char* options) {
    std::array<int, 2> ends{};
    require(::pipe(ends.data()) == 0, "pipe");
    const Descriptor from_child(ends[0]);
    Descriptor to_parent(ends[1]);
    pid_ = ::fork();
    if (pid_ == 0) {
      serve(options, to_parent);
    }
    to_parent = {};
    require(::read(from_child.get(), &port_, sizeof port_) == sizeof port_,
            "the server did not start");
  }
  ServerProcess(const ServerProcess&) = delete;
  ServerProcess(ServerProcess&&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;
  ServerProcess& operator=(ServerProcess&&) = delete;
  ~ServerProcess() {
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }

  [[nodiscard]] Address address() const { return resolve("127.0.0.1", port_).front(); }

 private:
  [[noreturn]] void serve(const char* options, const Descriptor& to_parent) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    const Descriptor socket = tcp_socket();
    SVCXPRT* xprt = nullptr;
    if (options != nullptr) {
      xprt = rpcrdma_svc_create("127.0.0.1:0", options);
      rpcrdma_svc_describe(xprt, &probe_description());
      port_ = xprt != nullptr ? xprt->xp_port : 0;
    } else if (::bind(socket.get(), address().get(), address().size()) == 0 &&
               ::listen(socket.get(), 8) == 0) {
      xprt = svc_vc_create(socket.get(), tcp_buffer, tcp_buffer);
      port_ = Address::of_socket(socket.get()).port();
    }
    if (xprt != nullptr && svc_reg(xprt, PROBE, PROBE_V2, probe_2, nullptr) != FALSE &&
        ::write(to_parent.get(), &port_, sizeof port_) == sizeof port_) {
      svc_run();
    }
    ::_exit(1);
  }

  pid_t pid_ = 0;
  std::uint16_t port_ = 0;
};

clnt_stat call(const Work& work, CLIENT* client, std::vector<char>& buffer) {
  blob data{work.size, buffer.data()};
  u_int size = work.size;
  if (work.procedure == PROBE_WRITE) {
    return probe_write_2(&data, &size, client);
  }
  if (work.procedure == PROBE_READ) {
    if (work.announced) {
      rpcrdma_clnt_announce(client, buffer.data(), buffer.size());
    }
    return probe_read_2(&size, &data, client);
  }
  return clnt_call(client, 0, xdr_proc(xdr_void), nullptr, xdr_proc(xdr_void), nullptr,
                   (timeval{25, 0}));
}

/// Calls per second.
double measure(const Work& work, CLIENT* client, std::vector<std::vector<char>>& buffers) {
  std::atomic<std::uint64_t> calls = 0;
  std::atomic<bool> failed = false;
  const auto start = Clock::now();
  {
    std::vector<std::jthread> threads;
    threads.reserve(buffers.size());
    for (std::vector<char>& buffer : buffers) {
      threads.emplace_back([&] {
        for (; Clock::now() < start + round_length; ++calls) {
          failed = call(work, client, buffer) != RPC_SUCCESS || failed;
        }
      });
    }
  }
  require(!failed, "a call failed");
  return static_cast<double>(calls) / std::chrono::duration<double>(Clock::now() - start).count();
}

void compare(const Work& work) {
  const ServerProcess tcp_server(nullptr);
  const ServerProcess rdma_server(work.options);
  const Descriptor socket = tcp_socket();
  sockaddr_storage address = tcp_server.address().storage();
  const netbuf where{sizeof address, sizeof(sockaddr_in), &address};
  const ClientHandle tcp(
      clnt_vc_create(socket.get(), &where, PROBE, PROBE_V2, tcp_buffer, tcp_buffer));
  const ClientHandle rdma(rpcrdma_clnt_create(rdma_server.address().to_string().c_str(), PROBE,
                                              PROBE_V2, work.options));
  require(tcp && rdma && std::string_view(rpcrdma_clnt_info(rdma.get())->fabric) == "iwarp",
          "cannot connect");

  std::vector buffers(work.threads, std::vector<char>(work.size + 1, 'w'));
  if (work.announced) {
    require(rpcrdma_clnt_describe(rdma.get(), &probe_description()) == 0 &&
                rpcrdma_clnt_register(rdma.get(), buffers[0].data(), buffers[0].size()) == 0,
            "cannot announce");
  }
  std::vector<double> theirs;
  std::vector<double> ours;
  std::vector<double> ratios;
  for (int round = 0; round < rounds; ++round) {
    theirs.push_back(measure(work, tcp.get(), buffers));
    ours.push_back(measure(work, rdma.get(), buffers));
    ratios.push_back(ours.back() / theirs.back());
  }
  for (auto* each : {&theirs, &ours, &ratios}) {
    std::ranges::sort(*each);
  }
  fmt::print("| {} | {:.0f} | {:.0f} | {:.2f}× ({:.2f} to {:.2f}) |\n", work.name,
             theirs[rounds / 2], ours[rounds / 2], ratios[rounds / 2], ratios.front(),
             ratios.back());
}

}  // namespace
}  // namespace rpcrdma::test

int main() {  // NOLINT(*-exception-escape)
  using rpcrdma::test::Work;
  constexpr u_int big = rpcrdma::mib;
  fmt::print("| Work | TCP, calls/s | rpcrdma, calls/s | Ratio (range) |\n|---|---:|---:|---|\n");
  for (const Work& work : {
           Work{"NULL", 0},
           Work{"NULL, `spin_us=0`", 0, 0, 1, false, "spin_us=0"},
           Work{"NULL, 16 threads on one handle", 0, 0, 16},
           Work{"100-byte write, which offers a Reply chunk", PROBE_WRITE, 100},
           Work{"1 MiB read", PROBE_READ, big},
           Work{"1 MiB write", PROBE_WRITE, big},
           Work{"1 MiB read, described and announced", PROBE_READ, big, 1, true},
           Work{"1 MiB write, described and announced", PROBE_WRITE, big, 1, true},
           Work{"the same read, `crc=off`", PROBE_READ, big, 1, true, "crc=off"},
           Work{"the same write, `crc=off`", PROBE_WRITE, big, 1, true, "crc=off"},
       }) {
    // Each row starts from the same heap: where malloc puts a buffer can halve TCP's rate.
    static_cast<void>(std::fflush(stdout));
    const pid_t row = ::fork();
    if (row == 0) {
      rpcrdma::test::compare(work);
      return 0;
    }
    if (int status = 1; ::waitpid(row, &status, 0) != row || status != 0) {
      return 1;
    }
  }
}
