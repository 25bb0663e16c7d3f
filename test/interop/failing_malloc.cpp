// For LD_PRELOAD: makes allocations fail as a test says. RPCRDMA_TEST_FAULTS names a file that
// holds a Faults, which the test maps too.
#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>

namespace {

/// Lets `skip` allocations pass, and fails the next `count`.
struct Faults {
  std::atomic<std::int64_t> skip;
  std::atomic<std::int64_t> count;
};

Faults* faults = nullptr;

[[gnu::constructor]] void map_faults() {
  const char* path = std::getenv("RPCRDMA_TEST_FAULTS");  // NOLINT(*-mt-unsafe): before main()
  const int file = path != nullptr ? ::open(path, O_RDWR | O_CLOEXEC) : -1;
  void* mapped = ::mmap(nullptr, sizeof(Faults), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapped == MAP_FAILED) {
    std::abort();
  }
  faults = static_cast<Faults*>(mapped);
}

bool fails() {
  if (faults == nullptr || faults->count <= 0 || faults->skip-- > 0) {
    return false;
  }
  --faults->count;
  errno = ENOMEM;
  return true;
}

}  // namespace

// NOLINTBEGIN(*-reserved-identifier, *-inconsistent-declaration-parameter-name)
extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);

void* malloc(std::size_t size) noexcept {
  return fails() ? nullptr : __libc_malloc(size);
}

void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return fails() ? nullptr : __libc_memalign(alignment, size);
}

int posix_memalign(void** memory, std::size_t alignment, std::size_t size) noexcept {
  *memory = aligned_alloc(alignment, size);
  return *memory != nullptr ? 0 : ENOMEM;
}
}
// NOLINTEND(*-reserved-identifier, *-inconsistent-declaration-parameter-name)
