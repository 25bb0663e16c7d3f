// Ctrl-C and SIGTERM end a run in good order, at whatever stage it is.
#pragma once

#include <poll.h>
#include <sys/signalfd.h>

#include <csignal>

#include "base/descriptor.hpp"

namespace rpcrdma::rpcping {

/// Readable for good once either signal has come. The first call blocks them, so make it before
/// there is a second thread.
inline int interrupt_descriptor() {
  static const Descriptor descriptor = [] {
    sigset_t signals;
    ::sigemptyset(&signals);
    ::sigaddset(&signals, SIGINT);
    ::sigaddset(&signals, SIGTERM);
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    return Descriptor(::signalfd(-1, &signals, SFD_CLOEXEC), "cannot wait for signals");
  }();
  return descriptor.get();
}

inline bool is_interrupted() {
  pollfd query{interrupt_descriptor(), POLLIN, 0};
  return ::poll(&query, 1, 0) > 0;
}

}  // namespace rpcrdma::rpcping
