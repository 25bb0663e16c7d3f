// The TCP socket that the kernel has for a connection of Soft-iWARP.
//
// siw closes that socket gracefully, whatever ends the connection. So the kernel goes on delivering
// calls that we are about to resend, and an old WRITE could undo a newer one.
#pragma once

#include "base/address.hpp"

namespace rpcrdma::fabric::verbs {

/// Resets the socket between these addresses if it holds any bytes, which takes CAP_NET_ADMIN.
/// True if none are left.
bool discard_unsent(const Address& local, const Address& peer);

}  // namespace rpcrdma::fabric::verbs
