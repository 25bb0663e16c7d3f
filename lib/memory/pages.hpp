#pragma once

#include <sys/mman.h>

#include <new>

#include "base/bytes.hpp"
#include "base/types.hpp"
#include "memory/huge_pages.hpp"

namespace rpcrdma::memory {

/// Pages of our own. They come zeroed, so a pool shows its peer nothing of the rest of the
/// process, and locking them locks nothing else.
class Pages : Immovable {
 public:
  /// Both throw std::bad_alloc.
  explicit Pages(std::size_t size) {
    void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
      throw std::bad_alloc();
    }
    bytes_ = {static_cast<std::byte*>(start), size};
  }
  Pages(std::size_t size, HugePages& source) : bytes_(source.cut(size)) {}
  ~Pages() { ::munmap(bytes_.data(), bytes_.size()); }

  [[nodiscard]] MutableBytes bytes() const { return bytes_; }

 private:
  MutableBytes bytes_;
};

}  // namespace rpcrdma::memory
