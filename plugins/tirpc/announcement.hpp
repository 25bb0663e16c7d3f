#pragma once

#include <memory>

#include "base/bytes.hpp"

namespace rpcrdma::tirpc {

/// The result buffer that each thread has announced for its next call on one handle. A copy
/// stands for the same handle. It takes no lock, so a forked child may use its parent's.
class Announcement {
 public:
  /// For the calling thread. Throws Failure, or std::bad_alloc.
  void set(MutableBytes buffer) const;
  /// Removes the calling thread's buffer, and returns it. Its data() is null if there is none.
  [[nodiscard]] MutableBytes take() const;

 private:
  /// Threads hold it weakly, so a later handle at the same address finds nothing of this one's.
  std::shared_ptr<const bool> identity_ = std::make_shared<const bool>();
};

}  // namespace rpcrdma::tirpc
