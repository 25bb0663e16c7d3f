// rdma_rpcping's command line.
#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "base/error.hpp"
#include "base/options.hpp"
#include "base/text.hpp"
#include "program.hpp"
#include "settings.hpp"

namespace rpcrdma::rpcping {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view help = R"(Usage: rdma_rpcping [options] ADDRESS [PROGRAM [VERSION]]
       rdma_rpcping --listen ADDRESS

Calls procedure 0 over RPC-over-RDMA: of NFS version 3, unless you name a program.
ADDRESS is host, host:port or [IPv6]:port, and :port to listen on all addresses.

  -c COUNT         stop after this many calls
  --duration TIME  stop after this long, as in 5s or 200ms; a listener too
  -i TIME          time between calls (1s; 0 with -c or --duration)
  -W TIME          how long to wait for the connection, and for each reply (5s)
  -q               print only the summary
  --json           print the summary as one JSON object, and nothing else
  -o OPTIONS       as in fabric=iwarp,credits=128; `-o help` lists them
  --op OP          null; or read, write or echo, which need --listen at the other end
  --size SIZE      bytes that each of those carries, as in 4096 or 1M (4K)
  --depth N        calls in flight at once (1)
  --verify         check every byte
  --listen         answer procedure 0 of any program, and serve --op

Exit status: 0 if every call was answered, 1 if not, 2 for a usage error.
)";

struct Flags {
  Settings settings;
  std::vector<std::string> options;
  std::optional<std::string> program, version, count, duration, interval;
  std::string timeout = "5s", op = "null", size = "4K", depth = "1";
  bool help = false;
};

Flags read_flags(std::span<char*> arguments) {
  Flags flags;
  CLI::App app;
  app.set_help_flag();
  app.add_flag("-h,--help", flags.help);
  app.add_option("ADDRESS", flags.settings.address);
  app.add_option("PROGRAM", flags.program);
  app.add_option("VERSION", flags.version);
  app.add_option("-c", flags.count);
  app.add_option("--duration", flags.duration);
  app.add_option("-i", flags.interval);
  app.add_option("-W", flags.timeout);
  app.add_flag("-q", flags.settings.quiet);
  app.add_flag("--json", flags.settings.json);
  app.add_option("-o", flags.options)->allow_extra_args(false);
  app.add_option("--op", flags.op);
  app.add_option("--size", flags.size);
  app.add_option("--depth", flags.depth);
  app.add_flag("--verify", flags.settings.verify);
  app.add_flag("--listen", flags.settings.listen);
  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
  } catch (const CLI::ParseError& error) {
    throw Failure(Errc::invalid_argument, fmt::format("{}; see --help", error.what()));
  }
  return flags;
}

[[noreturn]] void refuse(std::string_view name, std::string_view text, std::string_view wanted) {
  throw Failure(Errc::invalid_argument,
                fmt::format("{} takes {}, not {}", name, wanted, rpcrdma::quoted(text)));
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

void choose_call(const Flags& flags, const Options& options, Settings& settings) {
  constexpr std::uint32_t nfs = 100003;
  constexpr std::array<std::string_view, 4> names{"null", "read", "write", "echo"};
  const auto* const name = std::ranges::find(names, lowered(flags.op));
  if (name == names.end()) {
    refuse("--op", flags.op, "null, read, write or echo");
  }
  settings.op = static_cast<Op>(name - names.begin());
  const std::size_t largest = options.max_message - std::min(options.max_message, 128 * word_size);
  const auto size = parse_size(flags.size);
  if (!size || (settings.op != Op::null && *size > largest)) {
    refuse("--size", flags.size,
           fmt::format("a size such as 4096 or 1M, up to {} with this `max_message`", largest));
  }
  if (settings.op == Op::null) {
    settings.program =
        flags.program ? static_cast<std::uint32_t>(number("PROGRAM", *flags.program, 0, UINT32_MAX))
                      : nfs;
    const std::uint32_t usual = settings.program == nfs ? 3 : 1;
    settings.version =
        flags.version ? static_cast<std::uint32_t>(number("VERSION", *flags.version, 0, UINT32_MAX))
                      : usual;
  } else if (flags.program) {
    throw Failure(Errc::invalid_argument, "--op uses a program of its own; leave out PROGRAM");
  } else {
    settings.program = own_program;
    settings.version = own_version;
    settings.size = *size;
  }
}

Settings settle(const Flags& flags) {
  Settings settings = flags.settings;
  if (settings.address.empty()) {
    throw Failure(Errc::invalid_argument, "an ADDRESS is needed; see --help");
  }
  if (HostPort::parse(settings.address).host.empty() && !settings.listen) {
    refuse("ADDRESS", settings.address, "a host");
  }
  settings.timeout = time("-W", flags.timeout, 1ms);
  if (!settings.listen) {
    settings.options =
        fmt::format("connect_timeout={}us", std::min<Duration>(settings.timeout, 1h) / 1us);
  }
  for (const std::string& each : flags.options) {
    settings.options += "," + each;
  }
  choose_call(flags, Options::with_environment(settings.options), settings);
  settings.depth = static_cast<unsigned>(number("--depth", flags.depth, 1, 4096));
  if (settings.size > kib * mib / settings.depth) {
    throw Failure(Errc::invalid_argument, "--size times --depth may be 1G at most");
  }
  if (flags.count) {
    settings.count = number("-c", *flags.count, 1, INT64_MAX);
  }
  if (flags.duration) {
    settings.duration = time("--duration", *flags.duration, 1ms);
  }
  settings.interval =
      time("-i", flags.interval.value_or(flags.count || flags.duration ? "0" : "1"), 0s);
  return settings;
}

void print_options() {
  for (const OptionHelp& option : option_help()) {
    fmt::print("{}={} ({})\n    {}.\n", option.key, option.preset, option.values, option.meaning);
  }
}

Exit run(std::span<char*> arguments) {
  const Flags flags = read_flags(arguments);
  if (flags.help) {
    fmt::print("{}", help);
    return Exit::answered;
  }
  if (std::ranges::find(flags.options, "help") != flags.options.end()) {
    print_options();
    return Exit::answered;
  }
  const Settings settings = settle(flags);
  return settings.listen ? listen(settings) : ping(settings);
}

}  // namespace
}  // namespace rpcrdma::rpcping

int main(int argc, char** argv) {
  using namespace rpcrdma;  // NOLINT(google-build-using-namespace)
  static_cast<void>(std::setvbuf(stdout, nullptr, _IOLBF, 0));
  try {
    return raw(rpcping::run({argv, static_cast<std::size_t>(argc)}));
  } catch (const std::exception&) {
    const Error error = current_error();
    std::cerr << "rdma_rpcping: " << error.text << '\n';
    return raw(error.code == Errc::invalid_argument ? rpcping::Exit::usage
                                                    : rpcping::Exit::unanswered);
  }
}
