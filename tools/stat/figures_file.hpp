#pragma once

#include "base/descriptor.hpp"
#include "process.hpp"

namespace rpcrdma::stat_tool {

/// Adds to `process` what its file says. False if the file is not that of the process that knows
/// itself as `own_pid`, or is still empty. Throws Failure if the file cannot be used at all.
///
/// The file is read and never mapped, so whatever happens to it meanwhile raises no signal.
bool read_figures(const Descriptor& file, int own_pid, Process& process);

}  // namespace rpcrdma::stat_tool
