// An #error would let the compiler go on, and bury the cause under dozens of others. A header that
// cannot be found stops it, so the name of that header is the message.
#pragma once

#if __cplusplus < 202002L
#include "the C++ API of rpcrdma needs C++20: compile with -std=c++20"
#endif
