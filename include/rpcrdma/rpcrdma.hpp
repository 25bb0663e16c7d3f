// The whole C++ API. It needs Boost 1.81 or later, of which librpcrdma itself shows nothing.
#pragma once

#include <rpcrdma/client.hpp>
#include <rpcrdma/rpc.hpp>
#include <rpcrdma/server.hpp>
