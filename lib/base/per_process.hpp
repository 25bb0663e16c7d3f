#pragma once

#include <pthread.h>

#include <atomic>
#include <memory>

namespace rpcrdma {

/// The one object that `make` gives a process, as a std::unique_ptr.
///
/// It is never destroyed, since other threads may go on calling while the process exits. A child of
/// fork() gets a new one: the old one describes its parent, and may be locked for ever.
template <auto make>
class PerProcess {
 public:
  using Value = typename decltype(make())::element_type;

  static Value& get() {
    static_cast<void>(&fork_handler_);
    Value* value = current_;
    if (value == nullptr) {
      std::unique_ptr<Value> fresh = make();
      if (current_.compare_exchange_strong(value, fresh.get())) {
        value = fresh.release();
      }
    }
    return *value;
  }

 private:
  static inline constinit std::atomic<Value*> current_{nullptr};
  static inline const int fork_handler_ =
      ::pthread_atfork(nullptr, nullptr, [] { current_ = nullptr; });
};

}  // namespace rpcrdma
