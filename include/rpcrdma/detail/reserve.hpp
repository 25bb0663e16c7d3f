// Not part of the API.
#pragma once

#include <array>
#include <atomic>
#include <boost/asio/recycling_allocator.hpp>
#include <memory>

namespace rpcrdma::detail {

/// Memory for one operation at a time, which can then start even when the heap is exhausted.
struct Reserve {
  alignas(std::max_align_t) std::array<std::byte, 768> bytes{};
  std::atomic_flag in_use;
};

/// Takes from a Reserve when that is free and big enough, and otherwise from the heap.
template <typename T, typename Pointer = Reserve*>
struct ReserveAllocator {
  using value_type = T;

  explicit ReserveAllocator(Pointer source) : reserve(std::move(source)) {}
  template <typename Other>
  ReserveAllocator(const ReserveAllocator<Other, Pointer>& other) : reserve(other.reserve) {}

  T* allocate(std::size_t count) {
    if (alignof(T) <= alignof(std::max_align_t) && count * sizeof(T) <= reserve->bytes.size() &&
        !reserve->in_use.test_and_set(std::memory_order_acquire)) {
      return reinterpret_cast<T*>(reserve->bytes.data());
    }
    return boost::asio::recycling_allocator<T>().allocate(count);
  }

  void deallocate(T* memory, std::size_t count) {
    if (static_cast<void*>(memory) == reserve->bytes.data()) {
      reserve->in_use.clear(std::memory_order_release);
    } else {
      boost::asio::recycling_allocator<T>().deallocate(memory, count);
    }
  }

  friend bool operator==(const ReserveAllocator&, const ReserveAllocator&) = default;

  Pointer reserve;
};

}  // namespace rpcrdma::detail
