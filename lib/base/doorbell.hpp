#pragma once

#include <sys/eventfd.h>

#include "base/descriptor.hpp"

namespace rpcrdma {

/// A descriptor that is readable from ring() until silence().
class Doorbell {
 public:
  /// Throws Failure.
  Doorbell() : descriptor_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd") {}

  [[nodiscard]] int get() const { return descriptor_.get(); }
  void ring() const { ::eventfd_write(get(), 1); }
  void silence() const {
    eventfd_t count = 0;
    ::eventfd_read(get(), &count);
  }

 private:
  Descriptor descriptor_;
};

}  // namespace rpcrdma
