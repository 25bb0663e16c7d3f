#pragma once

#include "base/options.hpp"
#include "fabric/fabric.hpp"

namespace rpcrdma::platform {

/// Before listening on verbs. Throws Failure if RLIMIT_MEMLOCK would let no peer connect, and logs
/// it if no chunk of the usual size would fit.
void check_locked_memory(const Options& options, const fabric::Config& config);

}  // namespace rpcrdma::platform
