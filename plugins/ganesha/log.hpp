#pragma once

#include "base/options.hpp"

namespace rpcrdma::ganesha {

/// Writes to Ganesha's log. `priority` is as for syslog().
void log_line(int priority, const char* line) noexcept;

/// Ends the process as Ganesha's own fatal errors do: with a line in its log, and status 2.
[[noreturn]] void exit_with(const char* line) noexcept;

/// Sends there what the relay and the library have to say, as far as `level` asks for it.
void route_log(LogLevel level);

}  // namespace rpcrdma::ganesha
