#pragma once

#include "wire/xdr.hpp"

namespace rpcrdma::binding {

/// The operation that a COMPOUND of NFSv4 is named after: the first that does more than set the
/// session or a file handle, or fetch attributes. 0 if that is unknown. `in` stands at the
/// arguments.
std::uint16_t main_operation(wire::Reader in);

}  // namespace rpcrdma::binding
