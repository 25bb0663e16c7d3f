#pragma once

#include <string_view>

#include "base/options.hpp"

namespace rpcrdma {

/// Gets one line without its end, and a priority as for syslog().
using LogSink = void (*)(void* context, int priority, const char* line);

/// Lines of at least that priority go to `sink` from now on, and none to standard error. Null
/// undoes it.
void set_log_sink(int priority, LogSink sink, void* context);

/// Says "`subject`: `text`" to the sink, or else to standard error if the option `log` asks for
/// `level`. A peer can cause lines at will, so beyond a burst only a few a second get through.
void log(const Options& options, LogLevel level, std::string_view subject,
         std::string_view text) noexcept;

}  // namespace rpcrdma
