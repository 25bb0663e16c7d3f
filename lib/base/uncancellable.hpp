#pragma once

#include <pthread.h>

#include "base/types.hpp"

namespace rpcrdma {

/// Puts off pthread_cancel(), which cannot unwind through a destructor or a noexcept function.
class Uncancellable : Immovable {
 public:
  Uncancellable() { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  ~Uncancellable() { ::pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

}  // namespace rpcrdma
