// rpcrdma-gateway's command line and signals.
#include <fmt/core.h>
#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "base/log.hpp"
#include "base/text.hpp"
#include "relay/rdma_front.hpp"
#include "tcp_front.hpp"
#include "upstream.hpp"

namespace rpcrdma::gateway {
namespace {

constexpr std::string_view help =
    R"(Usage: rpcrdma-gateway --listen rdma://ADDRESS --to tcp://ADDRESS [-o OPTIONS]
       rpcrdma-gateway --listen tcp://ADDRESS --to rdma://ADDRESS [-o OPTIONS]

Gives an ONC RPC server on TCP an RDMA front, or lets TCP clients reach an RDMA server.
ADDRESS is host, host:port or [IPv6]:port, and :port to listen on all addresses. The port is
20049 for rdma and 2049 for tcp unless you name one.

  -o OPTIONS       as in allow=192.0.2.0/24,resvport; `-o help` lists them

The server sees the gateway's address, so every peer that is admitted gets the gateway's rights.
Only loopback peers are, until `allow` lists networks; and on TCP only those with a port below
1024, unless `insecure` is set.

SIGTERM ends it once the calls in progress are answered. SIGUSR1 prints its counters.
Exit status: 0 after SIGTERM or SIGINT, 1 if it could not start, 2 for a usage error.
)";

constexpr std::string_view defaults = "allow=127.0.0.0/8+::1,log=error";
constexpr std::uint16_t nfs_port = 2049;

[[noreturn]] void refuse(std::string_view why) {
  throw Failure(Errc::invalid_argument, fmt::format("{}; see --help", why));
}

struct Flags {
  std::string listen, to;
  std::vector<std::string> options;
  bool help = false;
};

Flags read_flags(std::span<char*> arguments) {
  Flags flags;
  CLI::App app;
  app.set_help_flag();
  app.add_flag("-h,--help", flags.help);
  app.add_option("--listen", flags.listen);
  app.add_option("--to", flags.to);
  app.add_option("-o", flags.options)->allow_extra_args(false);
  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
  } catch (const CLI::ParseError& error) {
    refuse(error.what());
  }
  return flags;
}

struct Url {
  Url(std::string_view flag, std::string_view text) {
    const std::size_t end = text.find("://");
    const std::string scheme = lowered(text.substr(0, end));
    if (end == std::string_view::npos || (scheme != "rdma" && scheme != "tcp")) {
      refuse(text.empty() ? fmt::format("{} is needed", flag)
                          : fmt::format("{} takes rdma://ADDRESS or tcp://ADDRESS, not {}", flag,
                                        rpcrdma::in_quotes(text)));
    }
    rdma = scheme == "rdma";
    address = text.substr(end + 3);
    if (address.ends_with('/')) {
      address.pop_back();
    }
    parts = HostPort::parse(address);
  }

  bool rdma = false;
  std::string address;
  HostPort parts;
};

void print_line(const std::string& line) {
  // Unlike fmt::print, this does not throw when nobody reads.
  static_cast<void>(std::puts(line.c_str()));
}

void print_totals(const relay::Totals& totals) {
  print_line(
      fmt::format(R"({{"connections":{},"counters":{}}})", totals.connections, totals.to_json()));
}

/// A connection takes up to four.
void allow_all_descriptors() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &limit);
  }
}

sigset_t mask(int how, std::initializer_list<int> signals) {
  sigset_t set{};
  ::sigemptyset(&set);
  for (const int signal : signals) {
    ::sigaddset(&set, signal);
  }
  ::pthread_sigmask(how, &set, nullptr);
  return set;
}

void serve(const Url& listen, const Url& to, const relay::Settings& settings) {
  const Options& options = settings.options;
  const sigset_t signals = mask(SIG_BLOCK, {SIGINT, SIGTERM, SIGUSR1});
  mask(SIG_BLOCK, {SIGPIPE});
  allow_all_descriptors();

  std::optional<TcpServer> server;
  relay::WorkerPool pool(settings);
  std::string where;
  if (listen.rdma) {
    server.emplace(to.parts.host, to.parts.port.value_or(nfs_port), options);
    const auto make_stream = [&server](const rpcrdma_info& peer) {
      return std::make_unique<Upstream>(*server, peer);
    };
    const rpcrdma_info info = open_rdma_front(pool, listen.address, {make_stream});
    where = fmt::format("rdma://{} ({})", Address(info.local).to_string(), info.fabric);
  } else {
    const auto addresses = resolve(listen.parts.host.empty() ? options.bind : listen.parts.host,
                                   listen.parts.port.value_or(nfs_port));
    where = "tcp://" + open_tcp_front(pool, addresses, to.parts).to_string();
  }
  pool.start();
  print_line("listening on " + where);

  for (int signal = 0; ::sigwait(&signals, &signal) == 0 && signal == SIGUSR1;) {
    try {
      print_totals(pool.totals());
    } catch (const std::bad_alloc&) {
      log(options, LogLevel::error, "SIGUSR1", "out of memory");
    }
  }
  mask(SIG_UNBLOCK, {SIGINT, SIGTERM});  // a second one ends it at once
  pool.drain();
}

void run(std::span<char*> arguments) {
  const Flags flags = read_flags(arguments);
  if (flags.help) {
    fmt::print("{}", help);
    return;
  }
  if (std::ranges::find(flags.options, "help") != flags.options.end()) {
    for (const auto& [key, values, preset, meaning] : option_help()) {
      fmt::print("{}={} ({})\n    {}.\n", key, preset, values, meaning);
    }
    fmt::print("\nThe gateway starts from {}.\n", defaults);
    return;
  }
  const Url listen("--listen", flags.listen);
  const Url to("--to", flags.to);
  if (listen.rdma == to.rdma) {
    refuse("one of --listen and --to has to be rdma://, and the other tcp://");
  }
  if (to.parts.host.empty() || to.parts.port == 0) {
    refuse("--to needs a host, and a port other than 0");
  }
  std::string given;
  for (const std::string& each : flags.options) {
    given += each + ",";
  }
  serve(listen, to, relay::Settings(defaults, given));
}

}  // namespace
}  // namespace rpcrdma::gateway

int main(int argc, char** argv) {
  static_cast<void>(std::setvbuf(stdout, nullptr, _IOLBF, 0));
  try {
    rpcrdma::gateway::run({argv, static_cast<std::size_t>(argc)});
    return 0;
  } catch (const std::exception&) {
    const rpcrdma::Error error = rpcrdma::current_error();
    std::cerr << "rpcrdma-gateway: " << error.text << '\n';
    return error.code == rpcrdma::Errc::invalid_argument ? 2 : 1;
  }
}
