#include "memory/huge_pages.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <new>
#include <utility>

#include "base/page_size.hpp"

namespace rpcrdma::memory {
namespace {

void unmap(MutableBytes bytes) {
  if (!bytes.empty()) {
    ::munmap(bytes.data(), bytes.size());
  }
}

MutableBytes map_aligned(std::size_t size) {
  const std::size_t with_room = size + HugePages::size;
  void* start =
      ::mmap(nullptr, with_room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    throw std::bad_alloc();
  }
  const MutableBytes all(static_cast<std::byte*>(start), with_room);
  const std::size_t before = round_up(address_of(all), HugePages::size) - address_of(all);
  unmap(all.first(before));
  unmap(all.subspan(before + size));
  const MutableBytes aligned = all.subspan(before, size);
  ::madvise(aligned.data(), size, MADV_HUGEPAGE);  // without them, small pages do
  return aligned;
}

}  // namespace

MutableBytes HugePages::cut(std::size_t wanted) {
  constexpr std::size_t least_mapped = 4 * size;
  const std::size_t length = round_up(wanted, page_size());
  if (length > rest_.size()) {
    release();
    rest_ = map_aligned(std::max(round_up(length, size), least_mapped));
  }
  return std::exchange(rest_, rest_.subspan(length)).first(length);
}

void HugePages::release() {
  unmap(std::exchange(rest_, {}));
}

}  // namespace rpcrdma::memory
