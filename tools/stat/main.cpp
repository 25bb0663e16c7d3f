#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <climits>
#include <set>
#include <thread>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "output.hpp"
#include "procfs.hpp"

namespace rpcrdma::stat_tool {
namespace {

using namespace std::chrono_literals;

constexpr const char* usage = R"(Usage: rpcrdma-stat [-i SECONDS [-c COUNT]] [--json] [PID...]
       rpcrdma-stat --prometheus [PID...]

Shows the listeners and connections of processes that use rpcrdma. Without a PID,
it shows all that you may read: your own, or as root everybody's.

  -i, --interval SECONDS  Show rates by procedure, every SECONDS
  -c, --count COUNT       Stop after COUNT intervals
      --json              Print JSON, one line for each report
      --prometheus        Print metrics for node_exporter's textfile collector
  -h, --help              Show this help
      --version           Show the version

Exit status: 0, or 1 if a process could not be read in full, or 2 for wrong usage.
)";

enum class Exit : std::uint8_t { success, unread, wrong_usage };

struct Settings {
  std::set<int> pids;
  std::optional<Duration> interval;
  std::uint64_t count = UINT64_MAX;
  bool json = false;
  bool prometheus = false;
  bool help = false;
  bool version = false;
};

[[noreturn]] void refuse(std::string_view wanted, std::string_view text) {
  throw CLI::ValidationError(fmt::format("{}, not {}", wanted, in_quotes(text)));
}

std::uint64_t positive_number(std::string_view text, std::string_view wanted) {
  const std::uint64_t number = parse_number(text).value_or(0);
  if (number == 0 || number > INT_MAX) {
    refuse(wanted, text);
  }
  return number;
}

/// Throws CLI::ParseError.
Settings parse_arguments(std::span<char*> arguments) {
  Settings settings;
  std::vector<std::string> pids;
  CLI::App app;
  app.set_help_flag();
  app.add_flag("-h,--help", settings.help);
  app.add_flag("--version", settings.version);
  CLI::Option* interval =
      app.add_option_function<std::string>("-i,--interval", [&](const std::string& text) {
        settings.interval = parse_duration(text);
        if (!settings.interval || *settings.interval < 10ms || *settings.interval > 24h) {
          refuse("-i takes seconds, from 0.01 to 86400", text);
        }
      });
  app.add_option_function<std::string>("-c,--count",
                                       [&](const std::string& text) {
                                         settings.count =
                                             positive_number(text, "-c takes a number from 1 on");
                                       })
      ->needs(interval);
  CLI::Option* json = app.add_flag("--json", settings.json);
  app.add_flag("--prometheus", settings.prometheus)->excludes(json)->excludes(interval);
  app.add_option("PID", pids);
  app.parse(static_cast<int>(arguments.size()), arguments.data());
  for (const std::string& text : pids) {
    // pidof separates them by spaces, and pgrep by line ends or commas.
    std::string words = text;
    std::ranges::replace_if(words, [](char c) { return c == ',' || c == '\n'; }, ' ');
    if (trimmed(words).empty()) {
      refuse("a PID is the number of a process", text);
    }
    for (const std::string_view word : split(words, ' ')) {
      settings.pids.insert(
          static_cast<int>(positive_number(word, "a PID is the number of a process")));
    }
  }
  return settings;
}

void write(std::FILE* stream, std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stream) != text.size() || std::fflush(stream) != 0) {
    throw Failure(system_error("cannot write"));
  }
}

class Session {
 public:
  explicit Session(Settings settings)
      : settings_(std::move(settings)), reads_all_(settings_.pids.empty()) {}

  Exit run() {
    Time last_pass = read_clock();
    std::vector<Report> reports = read();
    if (!settings_.interval) {
      print(reports);
      return exit_;
    }
    for (std::uint64_t left = settings_.count; left != 0 && has_subjects(); --left) {
      const Time start = read_clock();
      std::this_thread::sleep_for(*settings_.interval);
      const Time pass = read_clock();
      std::vector<Report> next = read();
      for (Report& report : next) {
        report.activity.emplace(earlier(report.process, reports, last_pass, start), report.process);
      }
      last_pass = pass;
      reports = std::move(next);
      if (has_subjects()) {
        print(reports);
      }
    }
    return exit_;
  }

 private:
  [[nodiscard]] bool has_subjects() const { return reads_all_ || !settings_.pids.empty(); }

  /// A process that began after the last pass has done all its work since `start`. Of an older one
  /// that the pass missed, no work is known to be recent.
  static Process earlier(const Process& process, std::span<Report> reports, Time last_pass,
                         Time start) {
    for (Report& report : reports) {
      if (report.process.pid == process.pid && report.process.since == process.since) {
        return std::move(report.process);
      }
    }
    Process baseline = process.since >= last_pass ? Process() : process;
    baseline.read_at = start;
    return baseline;
  }

  void complain(int pid, std::string_view why) {
    exit_ = Exit::unread;
    if (complained_.insert(pid).second) {
      write(stderr, fmt::format("rpcrdma-stat: process {}: {}\n", pid, why));
    }
  }

  std::vector<Report> read() {
    const std::set<int>& named = settings_.pids;
    std::vector<Report> reports;
    for (const int pid : reads_all_ ? all_pids() : std::vector(named.begin(), named.end())) {
      try {
        const Process& process = reports.emplace_back(Report{read_process(pid)}).process;
        if (!process.flaw.empty()) {
          complain(pid, process.flaw);
        }
      } catch (const Failure& failure) {
        const Errc code = failure.error().code;
        if (!reads_all_ || (code != no_figures && raw(code) != ESRCH && raw(code) != EACCES)) {
          complain(pid, failure.what());
        }
        was_denied_ |= raw(code) == EACCES;
        settings_.pids.erase(pid);
      }
    }
    return reports;
  }

  void print(std::span<Report> reports) const {
    for (auto& [process, activity, hints] : reports) {
      hints = find_hints(process, activity ? activity->counters : process.counters);
    }
    if (settings_.json || settings_.prometheus) {
      write(stdout, settings_.json ? as_json(reports) : as_prometheus(reports));
    } else if (reports.empty() && reads_all_) {
      write(stdout, was_denied_ || ::geteuid() != 0
                        ? "No process that you may read uses rpcrdma. To read all, be root with "
                          "CAP_SYS_PTRACE.\n"
                        : "No process uses rpcrdma.\n");
    } else {
      write(stdout, as_text(reports) + (settings_.interval ? "\n" : ""));
    }
  }

  Settings settings_;
  const bool reads_all_;
  std::set<int> complained_;
  bool was_denied_ = false;
  Exit exit_ = Exit::success;
};

Exit run(std::span<char*> arguments) try {
  Settings settings = parse_arguments(arguments);
  if (settings.help || settings.version) {
    write(stdout, settings.help ? usage : "rpcrdma-stat " PROJECT_VERSION "\n");
    return Exit::success;
  }
  return Session(std::move(settings)).run();
} catch (const CLI::ParseError& error) {
  write(stderr, fmt::format("rpcrdma-stat: {}; see --help\n", error.what()));
  return Exit::wrong_usage;
} catch (const std::exception&) {
  write(stderr, fmt::format("rpcrdma-stat: {}\n", current_error().text));
  return Exit::unread;
}

}  // namespace
}  // namespace rpcrdma::stat_tool

int main(int argc, char** argv) try {
  return rpcrdma::raw(rpcrdma::stat_tool::run({argv, static_cast<std::size_t>(argc)}));
} catch (const std::exception&) {
  return rpcrdma::raw(rpcrdma::stat_tool::Exit::unread);  // there is nowhere to print to
}
