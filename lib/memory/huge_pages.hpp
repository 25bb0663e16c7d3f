#pragma once

#include "base/bytes.hpp"
#include "base/types.hpp"

namespace rpcrdma::memory {

/// Address space that the kernel backs with huge pages if it can. An adapter then needs one
/// translation for each, and registering pins few pages.
///
/// A typical block is about half a huge page, so blocks are cut side by side. What is resident
/// beyond the last block is less than one huge page.
class HugePages : Immovable {
 public:
  static constexpr std::size_t size = 2 * mib;

  ~HugePages() { release(); }

  /// Whole pages that nobody has used, for the caller to unmap. Throws std::bad_alloc.
  MutableBytes cut(std::size_t wanted);
  /// Unmaps what has not been cut.
  void release();

 private:
  MutableBytes rest_;
};

}  // namespace rpcrdma::memory
