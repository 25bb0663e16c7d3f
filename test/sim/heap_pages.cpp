// The linker gives the pools of a simulation these for mmap() and munmap(). Fresh pages would
// take half its time, and being zeroed they would hide a byte that was never written.
#include <cstddef>
#include <new>

// NOLINTBEGIN(*-reserved-identifier)
extern "C" void* __wrap_mmap64(void* /*address*/, std::size_t size, int /*protection*/,
                               int /*flags*/, int /*descriptor*/, long /*offset*/) {
  return ::operator new(size);
}

extern "C" int __wrap_munmap(void* address, std::size_t /*size*/) {
  ::operator delete(address);
  return 0;
}
// NOLINTEND(*-reserved-identifier)
