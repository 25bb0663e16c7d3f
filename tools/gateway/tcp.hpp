#pragma once

#include <netinet/in.h>

#include "base/address.hpp"
#include "base/descriptor.hpp"

namespace rpcrdma::gateway {

/// A non-blocking socket for calls and replies. Throws Failure.
Descriptor open_tcp(int family);
/// Gives an accepted socket the same TCP options.
void tune_for_calls(const Descriptor& socket);

/// Closing it then resets the connection: what is unsent is discarded, and its port is free at
/// once.
void reset_on_close(const Descriptor& socket);
/// Undoes that: the kernel goes on sending after the socket has been closed.
void send_after_close(const Descriptor& socket);

}  // namespace rpcrdma::gateway
