#pragma once

#include <algorithm>
#include <type_traits>
#include <utility>
#include <vector>

namespace rpcrdma {

/// A first-in, first-out queue that, unlike std::deque, stops allocating once it has grown. Unlike
/// boost::circular_buffer it divides by nothing, and lets an element be filled in where it lies.
template <typename T>
class Ring {
 public:
  [[nodiscard]] bool empty() const { return head_ == tail_; }
  [[nodiscard]] std::size_t size() const { return tail_ - head_; }

  T& operator[](std::size_t index) { return slots_[(head_ + index) & (capacity_ - 1)]; }
  const T& operator[](std::size_t index) const { return slots_[(head_ + index) & (capacity_ - 1)]; }
  T& front() { return (*this)[0]; }
  [[nodiscard]] const T& front() const { return (*this)[0]; }

  /// Adds an element that holds whatever an earlier one has left.
  T& extend() {
    if (size() == capacity_) [[unlikely]] {
      grow();
    }
    return slots_[tail_++ & (capacity_ - 1)];
  }

  void push_back(T value) { extend() = std::move(value); }

  void pop_front() {
    [[maybe_unused]] T& first = slots_[head_++ & (capacity_ - 1)];
    if constexpr (!std::is_trivially_destructible_v<T>) {
      first = T();
    }
  }

  void clear() {
    while (!empty()) {
      pop_front();
    }
  }

 private:
  [[gnu::noinline]] void grow() {
    std::vector<T> larger(std::max<std::size_t>(8, 2 * capacity_));
    for (std::size_t i = 0; i < capacity_; ++i) {
      larger[i] = std::move((*this)[i]);
    }
    slots_ = std::move(larger);
    head_ = 0;
    tail_ = std::exchange(capacity_, slots_.size());
  }

  std::vector<T> slots_;
  /// A power of two.
  std::size_t capacity_ = 0;
  std::size_t head_ = 0;
  std::size_t tail_ = 0;
};

}  // namespace rpcrdma
