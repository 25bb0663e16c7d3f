#pragma once

#include <poll.h>
#include <sys/eventfd.h>

#include <array>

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

  /// Sleeps, without `lock`, until it is rung or `other` is readable. That may be -1.
  template <typename Lock>
  void wait(Lock& lock, int other) const {
    std::array<pollfd, 2> set{{{get(), POLLIN, 0}, {other, POLLIN, 0}}};
    lock.unlock();
    ::poll(set.data(), set.size(), -1);
    if (set[0].revents != 0) {
      silence();
    }
    lock.lock();
  }

 private:
  Descriptor descriptor_;
};

}  // namespace rpcrdma
