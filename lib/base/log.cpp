#include "base/log.hpp"

#include <fmt/core.h>

#include <cstdio>

namespace rpcrdma {

void log(const Options& options, LogLevel level, std::string_view subject, std::string_view text) {
  if (level <= options.log) {
    // Unlike fmt::print, this does not throw when standard error is closed.
    static_cast<void>(std::fputs(fmt::format("rpcrdma: {}: {}\n", subject, text).c_str(), stderr));
  }
}

}  // namespace rpcrdma
