#pragma once

#include "process.hpp"

namespace rpcrdma::stat_tool {

/// With the names of NFS and its side protocols, and numbers for the rest.
Procedure name_procedure(const stats::ProcedureKey& key);

/// Printable ASCII stays as it is. A backslash and every other byte become \xNN.
std::string printable(std::string_view text);

}  // namespace rpcrdma::stat_tool
