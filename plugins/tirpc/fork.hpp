#pragma once

namespace rpcrdma::tirpc {

/// Tells, without a system call, whether fork() has copied an object from another process. The
/// two then share its descriptors, so the copy may be neither used nor destroyed.
class Birthplace {
 public:
  Birthplace();

  [[nodiscard]] bool is_elsewhere() const;

 private:
  unsigned forks_;
};

/// Leaks such a copy, where a leak checker will not report it.
void abandon(const void* object) noexcept;

}  // namespace rpcrdma::tirpc
