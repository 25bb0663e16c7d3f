#include "base/log.hpp"

#include <fmt/format.h>
#include <pthread.h>
#include <syslog.h>

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <utility>

namespace rpcrdma {
namespace {

constexpr int burst = 100;
constexpr std::chrono::milliseconds line_interval(100);

/// Trivially destructible: other threads may go on logging while the process exits.
struct Log {
  bool has_room(Time now) {
    paid_until = std::max(paid_until, now - burst * line_interval);
    if (paid_until + line_interval > now) {
      ++left_out;
      return false;
    }
    paid_until += line_interval;
    return true;
  }

  void write(int priority, const std::string& line) const {
    if (sink != nullptr) {
      sink(context, priority, line.c_str());
    } else {
      // Unlike fmt::print, this does not throw when standard error is closed.
      static_cast<void>(std::fputs(fmt::format("rpcrdma: {}\n", line).c_str(), stderr));
    }
  }

  std::mutex mutex;
  LogSink sink = nullptr;
  void* context = nullptr;
  int least_urgent = 0;
  Time paid_until = Time::min();
  std::uint64_t left_out = 0;
};

constinit Log the_log;

// Or a child could inherit the lock from a thread that it does not have.
[[maybe_unused]] const int fork_handlers = ::pthread_atfork(
    [] { the_log.mutex.lock(); }, [] { the_log.mutex.unlock(); }, [] { the_log.mutex.unlock(); });

int priority_of(LogLevel level) {
  if (level == LogLevel::debug) {
    return LOG_DEBUG;
  }
  return level == LogLevel::info ? LOG_INFO : LOG_ERR;
}

std::string one_line(std::string_view text) {
  std::string line;
  for (const char c : text) {
    if (c >= ' ' && c <= '~') {
      line += c;
    } else {
      line += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    }
  }
  return line;
}

}  // namespace

void set_log_sink(int priority, LogSink sink, void* context) {
  Log& log = the_log;
  const std::lock_guard lock(log.mutex);
  log.least_urgent = priority;
  log.sink = sink;
  log.context = context;
  log.paid_until = Time::min();
}

void log(const Options& options, LogLevel level, std::string_view subject,
         std::string_view text) noexcept {
  Log& log = the_log;
  const std::lock_guard lock(log.mutex);
  const int priority = priority_of(level);
  const bool wanted = log.sink != nullptr ? priority <= log.least_urgent : level <= options.log;
  if (!wanted || !log.has_room(std::chrono::steady_clock::now())) {
    return;
  }
  try {
    if (const std::uint64_t count = std::exchange(log.left_out, 0); count != 0) {
      log.write(priority, fmt::format("{} lines came too fast, and were left out", count));
    }
    log.write(priority, one_line(fmt::format("{}: {}", subject, text)));
  } catch (const std::exception&) {
    ++log.left_out;
  }
}

}  // namespace rpcrdma
