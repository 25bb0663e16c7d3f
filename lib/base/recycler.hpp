#pragma once

#include <bit>
#include <memory>
#include <vector>

namespace rpcrdma {

/// Owns objects that are used again and again, so that steady state allocates nothing.
template <typename T>
class Recycler {
 public:
  /// An object as it was put back, or a new one.
  T& get() {
    if (idle_.empty()) [[unlikely]] {
      return make();
    }
    T* object = idle_.back();
    idle_.pop_back();
    return *object;
  }

  void put(T& object) noexcept { idle_.push_back(&object); }

  /// In use or not.
  template <typename Action>
  void for_each(Action action) {
    for (const std::unique_ptr<T>& object : all_) {
      action(*object);
    }
  }

  [[nodiscard]] std::size_t in_use() const { return all_.size() - idle_.size(); }

 private:
  [[gnu::noinline]] T& make() {
    idle_.reserve(std::bit_ceil(all_.size() + 1));  // so that put() cannot fail
    all_.push_back(std::make_unique<T>());
    return *all_.back();
  }

  std::vector<std::unique_ptr<T>> all_;
  std::vector<T*> idle_;
};

}  // namespace rpcrdma
