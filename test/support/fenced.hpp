#pragma once

#include "base/error.hpp"
#include "memory/pages.hpp"

namespace rpcrdma::test {

/// Memory that ends at pages that cannot be read.
class Fenced {
 public:
  explicit Fenced(std::size_t size) : size_(round_up(size, fence)), pages_(size_ + fence) {
    if (::mprotect(pages_.bytes().last(fence).data(), fence, PROT_NONE) != 0) {
      throw Failure(system_error("mprotect"));
    }
  }

  /// A copy of `bytes`, right before the fence.
  Bytes hold(Bytes bytes) {
    const MutableBytes end = pages_.bytes().first(size_).last(bytes.size());
    copy(bytes, end);
    return end;
  }

 private:
  static constexpr std::size_t fence = 64 * kib;
  std::size_t size_;
  memory::Pages pages_;
};

}  // namespace rpcrdma::test
