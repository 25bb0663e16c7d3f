#include "stats/shared_pages.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>

#include "base/page_size.hpp"
#include "stats/format.hpp"

namespace rpcrdma::stats {
namespace {

constexpr int read_write = PROT_READ | PROT_WRITE;

KnownFile make_file() {
  const int file = ::memfd_create(file_name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
  // A file that shrank would end the process with SIGBUS.
  ::fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL);
  // The only way to it is /proc/PID/fd, where the kernel goes by the process's present owner.
  ::fchmod(file, S_IRUSR | S_IRGRP | S_IROTH);
  return KnownFile(file);
}

/// Writing beyond RLIMIT_FSIZE would end the process with SIGXFSZ.
std::size_t file_size_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_FSIZE, &limit);
  return std::min<rlim_t>(limit.rlim_cur, max_file_size);
}

}  // namespace

MutableBytes SharedPages::grow() {
  const std::size_t page = page_size();
  const std::size_t size = std::max(size_, round_up(4 * record_size, page));
  void* start = ::mmap(nullptr, size, read_write, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    throw std::bad_alloc();
  }
  extents_.emplace_back(static_cast<std::byte*>(start), size);
  size_ += size;
  return extents_.back();
}

void SharedPages::share() noexcept {
  if (!file_.is_intact()) {
    file_ = make_file();
    shared_extents_ = file_size_ = 0;
  }
  while (shared_extents_ < extents_.size() && append(extents_[shared_extents_])) {
    file_size_ += extents_[shared_extents_++].size();
  }
}

/// The write also allocates the file's pages, so that no later store can fail.
bool SharedPages::append(MutableBytes extent) const {
  const auto offset = static_cast<off_t>(file_size_);
  return file_size_ + extent.size() <= file_size_limit() &&
         ::pwrite(file_.get(), extent.data(), extent.size(), offset) == std::ssize(extent) &&
         ::mmap(extent.data(), extent.size(), read_write, MAP_SHARED | MAP_FIXED, file_.get(),
                offset) != MAP_FAILED;
}

void SharedPages::leave_to_parent() noexcept {
  for (const MutableBytes extent : extents_) {
    // NOLINTNEXTLINE(*-unused-return-value): it replaces a whole mapping, and nothing else would do
    static_cast<void>(::mmap(extent.data(), extent.size(), read_write,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
  }
  if (file_.is_intact()) {
    ::close(file_.get());
  }
  file_ = {};
}

}  // namespace rpcrdma::stats
