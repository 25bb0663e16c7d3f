#pragma once

#include <string_view>

#include "base/options.hpp"

namespace rpcrdma {

/// Writes "rpcrdma: `subject`: `text`" to standard error, if the option `log` asks for `level`.
void log(const Options& options, LogLevel level, std::string_view subject, std::string_view text);

}  // namespace rpcrdma
