// Finds processes and their files through /proc. Nothing here waits for a process, or for a lock
// that a hung one may hold, and the kernel decides who may look.
#pragma once

#include "base/error.hpp"
#include "process.hpp"

namespace rpcrdma::stat_tool {

std::vector<int> all_pids();

/// The error of a process that has no figures.
inline constexpr auto no_figures = static_cast<Errc>(ENODATA);

/// Throws Failure: ESRCH, EACCES, `no_figures`, or another for figures that cannot be used.
Process read_process(int pid);

bool host_has_device();

}  // namespace rpcrdma::stat_tool
