// rdma_rpcping's command line.
#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "base/text.hpp"
#include "interrupt.hpp"
#include "output.hpp"
#include "program.hpp"

namespace rpcrdma::rpcping {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view help = R"(Usage: rdma_rpcping [options] ADDRESS [PROGRAM [VERSION]]
Calls procedure 0 over RPC-over-RDMA: of NFS on port 20049, unless told.

  -c COUNT, --duration TIME  stop after that many calls, or that long, as in 5s
  -i TIME      time between calls (1s; 0 with -c or --duration)
  -W TIME      how long to wait at each stage (5s)
  -4, -6       use only IPv4, or IPv6
  -q, --json   print only the summary, or only one JSON object
  -o OPTIONS   as in fabric=iwarp,credits=128; `-o help` lists them
  --devices    list this host's RDMA devices, and what they can do
  --listen     answer at ADDRESS; with --tcp PORT, on plain TCP too
Against such a listener:
  --op OP      read, write or echo --size SIZE bytes (4K); --verify checks them
  --depth N    calls in flight at once (1)
  --sweep      a table of sizes from 0 to 4M, with the path that each takes

Examples:
  rdma_rpcping server
  rdma_rpcping -c 3 [2001:db8::1]:20050 mountd 3
  rdma_rpcping --listen :20050 --tcp 20051
  rdma_rpcping --sweep server:20050
Exit status: 0 if every call was answered, 1 if not, 2 for a usage error.
)";

struct Flags {
  Settings settings;
  std::vector<std::string> options;
  std::optional<std::string> program, version, count, duration, interval, op, size, tcp_port;
  std::string timeout = "5s", depth = "1";
  bool help = false, own_version = false, ipv4 = false, ipv6 = false;
  bool listen = false, devices = false, sweep = false;
};

Flags read_flags(std::span<char*> arguments) {
  Flags flags;
  CLI::App app;
  app.set_help_flag();
  app.option_defaults()->take_last();
  app.add_flag("-h,--help", flags.help);
  app.add_flag("--version", flags.own_version);
  auto* address = app.add_option("ADDRESS", flags.settings.address);
  auto* program = app.add_option("PROGRAM", flags.program);
  app.add_option("VERSION", flags.version);
  app.add_option("-c", flags.count);
  app.add_option("--duration", flags.duration);
  auto* interval = app.add_option("-i", flags.interval);
  app.add_option("-W", flags.timeout);
  app.add_flag("-4", flags.ipv4)->excludes(app.add_flag("-6", flags.ipv6));
  app.add_flag("-q", flags.settings.quiet);
  app.add_flag("--json", flags.settings.json);
  app.add_option("-o", flags.options)->allow_extra_args(false)->take_all();
  app.add_option("--op", flags.op);
  app.add_option("--size", flags.size);
  auto* depth = app.add_option("--depth", flags.depth);
  app.add_flag("--verify", flags.settings.verify);
  auto* listen = app.add_flag("--listen", flags.listen)->excludes(program);
  app.add_option("--tcp", flags.tcp_port)->needs(listen);
  app.add_flag("--sweep", flags.sweep)->excludes(listen, depth, interval);
  app.add_flag("--devices", flags.devices)->excludes(address);
  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
  } catch (const CLI::ParseError& error) {
    throw Failure(Errc::invalid_argument, fmt::format("{}; see --help", error.what()));
  }
  return flags;
}

[[noreturn]] void refuse(std::string_view name, std::string_view text, std::string_view wanted) {
  throw Failure(Errc::invalid_argument,
                fmt::format("{} takes {}, not {}", name, wanted, rpcrdma::in_quotes(text)));
}

std::uint64_t number(std::string_view name, std::string_view text, std::uint64_t low,
                     std::uint64_t high) {
  const auto value = parse_number(text);
  if (!value || *value < low || *value > high) {
    refuse(name, text, fmt::format("a number from {} to {}", low, high));
  }
  return *value;
}

Duration time(std::string_view name, std::string_view text, Duration low) {
  const auto value = parse_duration(text);
  if (!value || *value < low) {
    refuse(name, text,
           low == 0s ? "a time such as 0.2, 200ms or 5s"
                     : "a time of 1ms or more, such as 0.2, 200ms or 5s");
  }
  return *value;
}

Op op_in(const Flags& flags) {
  constexpr std::array<std::string_view, 4> names{"null", "read", "write", "echo"};
  const std::string text = flags.op.value_or(flags.sweep ? "read" : "null");
  const auto* const name = std::ranges::find(names, lowered(trimmed(text)));
  if (name == names.end() || (flags.sweep && name == names.begin())) {
    refuse("--op", text, flags.sweep ? "read, write or echo" : "null, read, write or echo");
  }
  return static_cast<Op>(name - names.begin());
}

void choose_program(const Flags& flags, Settings& settings) {
  if (!flags.op && flags.size) {
    throw Failure(Errc::invalid_argument, "--size needs --op read, write or echo");
  }
  const auto program = flags.program ? parse_program(*flags.program) : nfs_program;
  if (!program) {
    refuse("PROGRAM", *flags.program, "a number, or a name from /etc/rpc such as nfs");
  }
  settings.program = *program;
  if (flags.version) {
    settings.version = number("VERSION", *flags.version, 0, UINT32_MAX);
  }
}

void choose_size(const Flags& flags, Settings& settings) {
  if (flags.program) {
    throw Failure(Errc::invalid_argument,
                  "--op and --sweep use a program of their own; leave out PROGRAM");
  }
  const std::size_t largest = settings.options.max_message - 128 * word_size;
  settings.program = own_program;
  settings.version = own_version;
  settings.size = flags.sweep ? largest : std::min(largest, 4 * kib);
  if (flags.size) {
    const auto size = parse_size(*flags.size);
    if (!size || *size > largest) {
      refuse(
          "--size", *flags.size,
          fmt::format("a size such as 4096, 4K or 1M, up to {} with this `max_message`", largest));
    }
    settings.size = *size;
  }
}

void choose_pace(const Flags& flags, Settings& settings) {
  settings.depth = static_cast<unsigned>(number("--depth", flags.depth, 1, 4096));
  if (settings.size > kib * mib / settings.depth) {
    throw Failure(Errc::invalid_argument, "--size times --depth may be 1G at most");
  }
  if (flags.count) {
    settings.count = number("-c", *flags.count, 1, INT64_MAX);
  }
  if (flags.duration) {
    settings.duration = time("--duration", *flags.duration, 1ms);
  } else if (flags.sweep && !flags.count) {
    settings.duration = 200ms;
  }
  settings.interval =
      time("-i", flags.interval.value_or(settings.count || settings.duration ? "0" : "1"), 0s);
}

Settings settle(const Flags& flags) {
  Settings settings = flags.settings;
  if (settings.address.empty()) {
    throw Failure(Errc::invalid_argument, "an ADDRESS is needed; see --help");
  }
  if (HostPort::parse(settings.address).host.empty() && !flags.listen) {
    refuse("ADDRESS", settings.address, "a host");
  }
  if (flags.ipv4 || flags.ipv6) {
    settings.family = flags.ipv4 ? AF_INET : AF_INET6;
  }
  if (flags.tcp_port) {
    settings.tcp_port = number("--tcp", *flags.tcp_port, 0, UINT16_MAX);
  }
  settings.timeout = time("-W", flags.timeout, 1ms);
  if (flags.listen) {
    // Only the listener's log says why it refused a peer or a call. The environment still wins.
    const char* environment = ::secure_getenv("RPCRDMA_OPTIONS");
    settings.option_text = fmt::format("log=error,{}", environment != nullptr ? environment : "");
  } else {
    settings.option_text =
        fmt::format("connect_timeout={}us", std::min<Duration>(settings.timeout, 1h) / 1us);
  }
  for (const std::string& each : flags.options) {
    settings.option_text += "," + each;
  }
  settings.options = Options::with_environment(settings.option_text);
  settings.op = op_in(flags);
  (settings.op == Op::null ? choose_program : choose_size)(flags, settings);
  choose_pace(flags, settings);
  return settings;
}

void print_options() {
  for (const OptionHelp& option : option_help()) {
    fmt::print("{}={} ({})\n    {}.\n", option.key, option.preset, option.values, option.meaning);
  }
}

Exit report_failure(bool json, std::string_view stage) {
  const Error error = current_error();
  Settings settings;
  settings.json = json;
  Report report;
  report.add({error.code == Errc::unknown_host ? "lookup" : stage, error.text});
  print_summary(settings, report);
  return stage == "usage" ? Exit::usage : Exit::unanswered;
}

Exit run(std::span<char*> arguments) {
  std::string_view stage = "usage";
  try {
    const Flags flags = read_flags(arguments);
    if (flags.help || flags.own_version) {
      fmt::print("{}", flags.help ? help : "rdma_rpcping " PROJECT_VERSION "\n");
    } else if (std::ranges::count(flags.options, "help", lowered) != 0) {
      print_options();
    } else if (flags.devices) {
      print_devices(devices(), flags.settings.json);
    } else {
      const Settings settings = settle(flags);
      stage = flags.listen ? "listen" : "connect";
      interrupt_descriptor();
      if (flags.listen) {
        return listen(settings);
      }
      return flags.sweep ? sweep(settings) : ping(settings);
    }
    return Exit::answered;
  } catch (const std::exception&) {
    // The flags may be what is wrong.
    return report_failure(std::ranges::count(arguments, std::string_view("--json")) != 0, stage);
  }
}

}  // namespace
}  // namespace rpcrdma::rpcping

int main(int argc, char** argv) try {
  static_cast<void>(std::setvbuf(stdout, nullptr, _IOLBF, 0));
  return rpcrdma::raw(rpcrdma::rpcping::run({argv, static_cast<std::size_t>(argc)}));
} catch (const std::exception&) {
  return rpcrdma::raw(rpcrdma::rpcping::Exit::unanswered);  // there is nowhere to print to
}
