// What keeps the library's process-wide state usable after fork(), and during exit().
//
// No function static here needs initialising at run time. A child that is forked while another
// thread initialises one would wait for that thread for ever.
#pragma once

#include <pthread.h>

#include <array>
#include <cstddef>
#include <memory>
#include <mutex>

namespace rpcrdma::tirpc {

/// Tells, without a system call, whether fork() has copied an object from another process. The
/// two then share its descriptors, so the copy may be neither used nor destroyed.
class ForkDetector {
 public:
  ForkDetector();

  [[nodiscard]] bool has_forked() const;

 private:
  unsigned forks_;
};

/// How often this process and its ancestors have begun to fork.
unsigned forks_begun();

/// One mutex for each `Tag`, which fork() waits for. Its holder may neither log nor take another
/// lock, because fork() takes the others in any order.
template <typename Tag>
class ForkSafeMutex {
 public:
  static std::mutex& get() {
    static_cast<void>(fork_handlers_);
    return mutex_;
  }

 private:
  static inline constinit std::mutex mutex_;
  static inline const int fork_handlers_ =
      ::pthread_atfork([] { mutex_.lock(); }, [] { mutex_.unlock(); }, [] { mutex_.unlock(); });
};

/// The process's one `T`, which atexit handlers and other threads can use while it exits. The
/// caller holds the mutex that guards it.
template <typename T>
T& never_destroyed() {
  alignas(T) static constinit std::array<std::byte, sizeof(T)> storage{};
  static constinit T* object = nullptr;
  if (object == nullptr) {
    object = std::construct_at(reinterpret_cast<T*>(storage.data()));
  }
  return *object;
}

/// Leaks an object, where a leak checker will not report it.
void abandon(const void* object) noexcept;

}  // namespace rpcrdma::tirpc
