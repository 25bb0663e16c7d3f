// load CONNECTIONS SECONDS: that many clients of one server, on the built-in fabric. They come and
// go, and a tenth of them fill their windows and then stall. It fails on a wrong byte, on a client
// that falls far behind the others, and on memory that grows.
#include <fmt/format.h>
#include <poll.h>
#include <rpcrdma/transport.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <deque>
#include <fstream>

#include "base/descriptor.hpp"
#include "base/text.hpp"
#include "load/echo_server.hpp"
#include "sim/dice.hpp"
#include "support/messages.hpp"
#include "support/table.hpp"

namespace rpcrdma::test {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// The stalled clients ask for 60 MiB each, so the server is at its limit all the time.
constexpr const char* server_options = "fabric=iwarp,process_memory=256M,stall_timeout=5s";
constexpr std::size_t periods = 10;
constexpr std::size_t calls_per_connection = 50;

void insist(bool condition, std::string_view what) {
  if (!condition) {
    fmt::print("broken: {}\n", what);
    static_cast<void>(std::fflush(stdout));
    std::_Exit(1);
  }
}

struct Loop : Immovable {
  Loop() {
    insist(ops().loop_create(&handle, nullptr) == 0 &&
               ops().describe(handle, &echo_description(), nullptr) == 0,
           "no loop");
  }
  ~Loop() { ops().loop_destroy(handle); }

  void poll() const {
    pollfd ready{ops().descriptor(handle), POLLIN, 0};
    if (ops().poll(handle) == 0) {
      ::poll(&ready, 1, 1);
    }
  }

  rpcrdma_loop* handle = nullptr;
};

/// One call at a time, over one connection after another.
class Client : Immovable {
 public:
  Client(const Loop& loop, const std::string& address, sim::Dice& dice)
      : loop_(loop), address_(address), dice_(dice) {
    connect();
    call();
  }

  void stop() { stopping_ = true; }
  [[nodiscard]] bool has_stopped() const { return connection_ == nullptr; }

  /// Sends all that its credits allow, for a loop that is never polled again.
  void flood() {
    static const Buffer data = noise(32 * kib);
    for (std::uint32_t xid = 0; xid < 60; ++xid) {
      const iovec piece = to_iovec(flood_.emplace_back(
          echo_call(~xid, Bytes(data).first(xid % 2 == 0 ? 3000 : data.size()), unbound_program)));
      const rpcrdma_call call{{&piece, 1, nullptr},         {},      0, 0,
                              [](void*, rpcrdma_reply*) {}, nullptr, 0};
      ops().call(connection_, &call, nullptr, nullptr);
    }
  }

  std::uint64_t replies = 0;
  std::uint64_t connections = 0;
  /// It makes no further call by itself.
  bool once = false;

 private:
  void connect() {
    ++connections;
    rpcrdma_error error{};
    const int result = ops().connect(loop_.handle, address_.c_str(),
                                     "fabric=iwarp,retransmit=off,connect_timeout=60s", nullptr,
                                     &connection_, &error);
    insist(result == 0, std::data(error.text));
  }

  void call() {
    static const Buffer supply = noise(mib);
    const std::size_t size = dice_.one_in(100) ? dice_.below(256 * kib)
                                               : dice_.pick({dice_.below(200), dice_.below(9000)});
    const Bytes data = Bytes(supply).subspan(dice_.below(supply.size() - size), size);
    const std::uint32_t program = dice_.one_in(20) ? unbound_program : described_program;
    message_ = echo_call(++xid_, data, program);
    const iovec piece = to_iovec(message_);
    const rpcrdma_call call{
        {&piece, 1, nullptr},
        {},
        message_.size() + kib,
        0,
        [](void* client, rpcrdma_reply* reply) { static_cast<Client*>(client)->on_reply(*reply); },
        this,
        0};
    insist(ops().call(connection_, &call, nullptr, nullptr) == 0, "a call was refused");
  }

  void on_reply(rpcrdma_reply& reply) {
    insist(reply.error == 0, reply.error_text);
    const Buffer expected = echo_of(message_);
    Bytes left = expected;
    insist(reply.size == left.size(), "a reply has the wrong length");
    for (const iovec& piece : std::span(reply.pieces, reply.count)) {
      insist(same(to_bytes(piece), left.first(piece.iov_len)), "a reply has a wrong byte");
      left = left.subspan(piece.iov_len);
    }
    ops().release(&reply);
    ++replies;
    if (once) {
      return;
    }
    if (stopping_ || dice_.one_in(calls_per_connection)) {
      ops().close(std::exchange(connection_, nullptr));
      if (stopping_) {
        return;
      }
      connect();
    }
    call();
  }

  const Loop& loop_;
  const std::string& address_;
  sim::Dice& dice_;
  rpcrdma_connection* connection_ = nullptr;
  std::uint32_t xid_ = 0;
  Buffer message_;
  std::deque<Buffer> flood_;
  bool stopping_ = false;
};

struct Stalled {
  Stalled(std::size_t count, const std::string& address, sim::Dice& dice, const Loop& others) {
    while (clients.size() < count) {
      clients.emplace_back(loop, address, dice).once = true;
    }
    while (std::ranges::count(clients, 0U, &Client::replies) != 0) {
      ops().poll(loop.handle);
      others.poll();
    }
    for (Client& client : clients) {
      client.flood();
    }
    ops().flush(loop.handle);
  }

  std::deque<Client> clients;
  Loop loop;
};

std::size_t resident_mib(pid_t process) {
  std::size_t pages = 0;
  std::ifstream(fmt::format("/proc/{}/statm", process)) >> pages >> pages;
  return pages * static_cast<std::size_t>(::getpagesize()) / mib;
}

/// The first period is for warming up.
void check_flat(std::string_view whose, std::span<const std::size_t> peaks) {
  const std::size_t early = std::ranges::max(peaks.subspan(1, periods / 2 - 1));
  insist(std::ranges::max(peaks.last(periods / 2)) <= early + early / 4 + 32,
         fmt::format("the memory of the {} grows", whose));
}

void drive(pid_t server, const std::string& address, std::size_t count, Duration length) {
  sim::Dice dice(1);
  std::deque<Client> clients;
  const Loop loop;
  while (clients.size() < count - count / 10) {
    clients.emplace_back(loop, address, dice);
  }
  std::optional<Stalled> stalled;
  std::array<std::size_t, periods> server_peaks{};
  std::array<std::size_t, periods> client_peaks{};
  for (std::size_t period = 0; period < periods; ++period) {
    std::vector<std::uint64_t> replies;
    Time sample_at;
    const Time end = Clock::now() + length / periods;
    // Whatever the machine, a period has enough calls to tell fairness from chance.
    const auto has_enough = [&] {
      return std::ranges::count_if(clients, [](const Client& each) {
               return each.replies >= 20;
             }) >= std::ssize(clients) / 2;
    };
    do {
      stalled.emplace(count / 10, address, dice, loop);
      // The server has cut them off by then, unless the period ends first.
      for (const Time renew = std::min(Clock::now() + 7s, end);
           Clock::now() < renew || !has_enough();) {
        loop.poll();
        if (sample_at <= Clock::now()) {
          sample_at = Clock::now() + 20ms;
          server_peaks[period] = std::max(server_peaks[period], resident_mib(server));
          client_peaks[period] = std::max(client_peaks[period], resident_mib(::getpid()));
        }
      }
    } while (Clock::now() < end);

    std::uint64_t connections = 0;
    for (Client& client : clients) {
      replies.push_back(std::exchange(client.replies, 0));
      connections += std::exchange(client.connections, 0);
    }
    std::ranges::sort(replies);
    const std::uint64_t median = replies[replies.size() / 2];
    fmt::print(
        "period {}: {} to {} replies a client, median {}; {} new connections; server {} MiB, "
        "clients {} MiB\n",
        period + 1, replies.front(), replies.back(), median, connections, server_peaks[period],
        client_peaks[period]);
    insist(replies.front() * 10 >= median, "a client was starved");
  }
  check_flat("server", server_peaks);
  check_flat("clients", client_peaks);
  for (Client& client : clients) {
    client.stop();
  }
  while (!std::ranges::all_of(clients, &Client::has_stopped)) {
    loop.poll();
  }
}

int run(std::span<char*> arguments) {
  if (arguments.size() == 2 && std::string_view(arguments[1]) == "--serve") {
    return serve(STDIN_FILENO, "");
  }
  const auto count = parse_number(arguments.size() == 3 ? arguments[1] : "");
  const auto length = parse_duration(arguments.size() == 3 ? arguments[2] : "");
  if (!count || *count == 0 || !length) {
    fmt::print(stderr, "Usage: load CONNECTIONS SECONDS\n");
    return 2;
  }
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);

  std::array<int, 2> ends{};
  insist(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0, "no sockets");
  const pid_t server = ::fork();
  ::close(ends[server == 0 ? 0 : 1]);
  if (server == 0) {
    return serve(ends[1], server_options);
  }
  std::uint16_t port = 0;
  insist(::read(ends[0], &port, sizeof port) == sizeof port, "the server did not start");
  drive(server, fmt::format("127.0.0.1:{}", port), *count, *length);
  ::close(ends[0]);
  int status = 1;
  ::waitpid(server, &status, 0);
  return status == 0 ? 0 : 1;
}

}  // namespace
}  // namespace rpcrdma::test

int main(int argc, char** argv) {  // NOLINT(*-exception-escape)
  static_cast<void>(std::setvbuf(stdout, nullptr, _IOLBF, 0));
  return rpcrdma::test::run({argv, static_cast<std::size_t>(argc)});
}
