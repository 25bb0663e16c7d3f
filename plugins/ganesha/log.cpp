#include "ganesha/log.hpp"

#include <syslog.h>

#include <cstdlib>

#include "base/log.hpp"
#include "relay/table.hpp"

// Ganesha installs no header for this.
extern "C" [[gnu::weak]] void DisplayLogComponentLevel(int component, const char* file, int line,
                                                       const char* function, int level,
                                                       const char* format, ...);

namespace rpcrdma::ganesha {
namespace {

// Other components change their numbers between Ganesha's versions.
constexpr int component_log = 1;
constexpr int level_fatal = 1;
constexpr int level_warn = 4;
constexpr int level_event = 5;

void display(int level, const char* line) {
  if (&DisplayLogComponentLevel != nullptr) {
    DisplayLogComponentLevel(component_log, "ganesha.so", 0, "rpcrdma", level, "rpcrdma: %s", line);
  }
}

void sink(void* /*context*/, int priority, const char* line) {
  log_line(priority, line);
}

}  // namespace

void log_line(int priority, const char* line) noexcept {
  display(priority <= LOG_ERR ? level_warn : level_event, line);
}

void exit_with(const char* line) noexcept {
  display(level_fatal, line);  // in which Ganesha exits, if it has that function
  std::_Exit(2);
}

void route_log(LogLevel level) {
  constexpr std::array priorities{LOG_EMERG, LOG_ERR, LOG_INFO, LOG_DEBUG};
  const int priority = priorities.at(raw(level));
  // The module has a log of its own, apart from the library's.
  set_log_sink(priority, sink, nullptr);
  relay::ops().set_log(priority, sink, nullptr);
}

}  // namespace rpcrdma::ganesha
