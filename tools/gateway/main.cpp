// rpcrdma-gateway's command line and signals.
#include <fmt/format.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "allow_file.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "relay/rdma_front.hpp"
#include "tcp_front.hpp"
#include "upstream.hpp"

namespace rpcrdma::gateway {
namespace {

constexpr std::string_view help =
    R"(Usage: rpcrdma-gateway --listen rdma://ADDRESS --to tcp://ADDRESS [FLAGS]
       rpcrdma-gateway --listen tcp://ADDRESS --to rdma://ADDRESS [FLAGS]

Gives an ONC RPC server on TCP an RDMA front, or lets TCP clients reach an RDMA server.
ADDRESS is host, host:port or [IPv6]:port, and :port to listen on all addresses. The port is
20049 for rdma and 2049 for tcp unless you name one.

  -o OPTIONS         as in allow=192.0.2.0/24,resvport; `-o help` lists them
  --allow-file FILE  admit the networks in FILE, one on each line, in place of `allow`
  --version          print the version
  -h, --help         print this text

The server sees the gateway's address, so every peer that is admitted gets the gateway's rights.
Without `allow` or --allow-file, only loopback peers are admitted. On TCP, a peer also needs a
port below 1024, unless `insecure` is set.

SIGTERM ends the gateway once the calls in progress are answered. SIGUSR1 prints its counters.
SIGHUP reads FILE again, and disconnects the peers that are no longer in it.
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
  std::optional<std::string> allow_file;
  bool help = false, version = false;
};

Flags read_flags(std::span<char*> arguments) {
  Flags flags;
  CLI::App app;
  app.set_help_flag();
  app.add_flag("-h,--help", flags.help);
  app.add_flag("--version", flags.version);
  app.add_option("--allow-file", flags.allow_file);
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

/// Not through the log, whose limit on lines a crowd of peers can use up.
void say(std::string_view text) {
  std::cerr << fmt::format("rpcrdma-gateway: {}\n", text);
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

/// `listener` is null for a front on TCP.
void enforce(const AllowFile& file, relay::WorkerPool& pool, rpcrdma_listener* listener) {
  if (listener != nullptr) {
    relay::check(relay::ops().listener_allow, listener, file.text.c_str());
  } else {
    pool.allow(file.networks);
  }
}

std::string summary_of(const std::string& path, const AllowFile& file) {
  const std::size_t count = file.networks.size();
  return count == 0
             ? fmt::format("{} lists no network, so nobody is admitted", path)
             : fmt::format("admitting {} network{} from {}", count, count == 1 ? "" : "s", path);
}

/// Returns how it went.
std::string reload(const std::optional<std::string>& path, relay::WorkerPool& pool,
                   rpcrdma_listener* listener) {
  if (!path) {
    return "SIGHUP changes nothing without --allow-file";
  }
  try {
    const AllowFile file(*path);
    enforce(file, pool, listener);
    return summary_of(*path, file);
  } catch (const Failure& failure) {
    return fmt::format("{}; the old list stays in force", failure.what());
  }
}

void serve(const Url& listen, const Url& to, const relay::Settings& settings,
           const std::optional<std::string>& allow_path) {
  const Options& options = settings.options;
  const sigset_t signals = mask(SIG_BLOCK, {SIGHUP, SIGINT, SIGTERM, SIGUSR1});
  mask(SIG_BLOCK, {SIGPIPE});
  allow_all_descriptors();

  const auto allow_file = allow_path ? std::optional(AllowFile(*allow_path)) : std::nullopt;
  std::optional<TcpServer> server;
  relay::WorkerPool pool(settings);
  rpcrdma_listener* listener = nullptr;
  std::string where;
  if (listen.rdma) {
    server.emplace(to.parts.host, to.parts.port.value_or(nfs_port), options);
    const auto make_stream = [&server](const rpcrdma_info& peer) {
      return std::make_unique<Upstream>(*server, peer);
    };
    listener = open_rdma_front(pool, listen.address, {make_stream});
    const rpcrdma_info& info = *relay::ops().listener_info(listener);
    where = fmt::format("rdma://{} ({})", Address(info.local).to_string(), info.fabric);
  } else {
    const auto addresses = resolve(listen.parts.host.empty() ? options.bind : listen.parts.host,
                                   listen.parts.port.value_or(nfs_port));
    where = "tcp://" + open_tcp_front(pool, addresses, to.parts).to_string();
  }
  if (allow_file) {
    enforce(*allow_file, pool, listener);
    say(summary_of(*allow_path, *allow_file));
  }
  pool.start();
  print_line("listening on " + where);
  ::sd_notifyf(0, "READY=1\nSTATUS=listening on %s", where.c_str());

  for (int signal = 0;
       ::sigwait(&signals, &signal) == 0 && signal != SIGINT && signal != SIGTERM;) {
    try {
      if (signal == SIGUSR1) {
        print_totals(pool.totals());
      } else {
        say(reload(allow_path, pool, listener));
      }
    } catch (const std::bad_alloc&) {
      log(options, LogLevel::error, signal == SIGUSR1 ? "SIGUSR1" : "SIGHUP", "out of memory");
    }
  }
  ::sd_notify(0, "STOPPING=1");
  mask(SIG_UNBLOCK, {SIGINT, SIGTERM});  // a second one ends it at once
  pool.drain();
}

void run(std::span<char*> arguments) {
  const Flags flags = read_flags(arguments);
  if (flags.help || flags.version) {
    fmt::print("{}", flags.help ? help : "rpcrdma-gateway " PROJECT_VERSION "\n");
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
  if (flags.allow_file && Options::with_environment(given).was_given("allow")) {
    refuse("give either --allow-file or the option `allow`, which may be in RPCRDMA_OPTIONS");
  }
  serve(listen, to, relay::Settings(defaults, given), flags.allow_file);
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
