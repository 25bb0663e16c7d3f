#pragma once

#include <boost/container/static_vector.hpp>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/types.hpp"

namespace rpcrdma::stats {

/// Memory that never moves and is never freed, and that a memfd shows to other processes.
///
/// It works the same without the file, so nothing fails for want of a descriptor, or of room under
/// RLIMIT_FSIZE.
class SharedPages : Immovable {
 public:
  /// Zeroes that follow the earlier ones in the file. Throws std::bad_alloc.
  MutableBytes grow();
  /// Puts into the file what is not there yet. Makes a new file if the program has closed the old.
  void share() noexcept;
  /// For a child of fork(): all turns to zeroes of its own, and there is no file.
  void leave_to_parent() noexcept;

  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  [[nodiscard]] bool append(MutableBytes extent) const;

  /// Each doubles the size.
  boost::container::static_vector<MutableBytes, 32> extents_;
  std::size_t size_ = 0;
  KnownFile file_;
  std::size_t shared_extents_ = 0;
  std::size_t file_size_ = 0;
};

}  // namespace rpcrdma::stats
