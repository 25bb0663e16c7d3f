// USDT trace points of the provider `rpcrdma`. Each is one no-op until a tracer attaches.
// docs/counters.md lists them.
#pragma once

#if __has_include(<sys/sdt.h>) && !defined(__clang_analyzer__)
#define SDT_USE_VARIADIC
#include <sys/sdt.h>
#define RPCRDMA_TRACE(name, ...) STAP_PROBEV(rpcrdma, name, __VA_ARGS__)
#else
#define RPCRDMA_TRACE(name, ...) static_cast<void>(0)
#endif
