// A library to preload, which makes chosen calls of operator new and anonymous mmap() fail.
//
// The test steers it through the shared file, which holds a Plan.
#include <sys/syscall.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <new>

#include "shared_file.hpp"

namespace {

struct Plan {
  std::atomic<std::int64_t> count;
  /// The allocations from number `first` up to `end` fail.
  std::atomic<std::int64_t> first;
  std::atomic<std::int64_t> end;
};

bool fails() {
  static Plan& plan = map_shared_file<Plan>();
  const std::int64_t number = plan.count++;
  return number >= plan.first && number < plan.end;
}

}  // namespace

// NOLINTBEGIN(*-no-malloc,*-inconsistent-declaration-parameter-name)
void* operator new(std::size_t size) {
  void* memory = fails() ? nullptr : std::malloc(size != 0 ? size : 1);
  if (memory == nullptr) {
    throw std::bad_alloc();
  }
  return memory;
}

void operator delete(void* memory) noexcept {
  std::free(memory);
}

void operator delete(void* memory, std::size_t /*size*/) noexcept {
  std::free(memory);
}

extern "C" void* mmap64(void* address, std::size_t size, int protection, int flags, int file,
                        off64_t offset) noexcept {
  if ((flags & MAP_ANONYMOUS) != 0 && fails()) {
    errno = ENOMEM;
    return MAP_FAILED;
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(
      ::syscall(SYS_mmap, address, size, protection, flags, file, offset));
}
// NOLINTEND(*-no-malloc,*-inconsistent-declaration-parameter-name)
