#pragma once

#include <csignal>
#include <utility>

#include "base/types.hpp"

namespace rpcrdma::tirpc {

/// Blocks all signals on this thread, except inside a SignalsAllowed.
class SignalsBlocked : Immovable {
 public:
  SignalsBlocked() {
    block_all(&before_);
    programs_mask_ = outer_ != nullptr ? outer_ : &before_;
  }
  ~SignalsBlocked() {
    programs_mask_ = outer_;
    ::pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

  static bool on_this_thread() { return programs_mask_ != nullptr; }

 private:
  friend class SignalsAllowed;

  static void block_all(sigset_t* before) {
    sigset_t all{};
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, before);
  }

  /// Null unless the library has blocked signals on this thread.
  static inline thread_local const sigset_t* programs_mask_ = nullptr;
  sigset_t before_{};
  const sigset_t* outer_ = programs_mask_;
};

/// Gives the thread the program's own mask while it sleeps.
class SignalsAllowed : Immovable {
 public:
  SignalsAllowed() : mask_(std::exchange(SignalsBlocked::programs_mask_, nullptr)) {
    if (mask_ != nullptr) {
      ::pthread_sigmask(SIG_SETMASK, mask_, nullptr);
    }
  }
  ~SignalsAllowed() {
    if (mask_ != nullptr) {
      SignalsBlocked::block_all(nullptr);
      SignalsBlocked::programs_mask_ = mask_;
    }
  }

 private:
  const sigset_t* mask_;
};

}  // namespace rpcrdma::tirpc
