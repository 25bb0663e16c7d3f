#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <memory>

#include "base/bytes.hpp"

namespace rpcrdma::rpcping {

/// Zeroes, laid out as the library's own pool is: on huge pages if there are many, and from the
/// middle of a page, which some processors copy several times faster.
class PayloadMemory {
 public:
  explicit PayloadMemory(std::size_t size) {
    constexpr std::size_t huge_page = 2 * mib;
    constexpr std::size_t offset = 2 * kib;
    const std::size_t page = size >= huge_page / 4 ? huge_page : 4 * kib;
    const std::size_t used = round_up(offset + size, page);
    memory_ = std::make_unique_for_overwrite<std::byte[]>(page + used);  // NOLINT(*-c-arrays)
    const MutableBytes all(memory_.get(), page + used);
    const MutableBytes pages = all.subspan(round_up(address_of(all), page) - address_of(all), used);
    if (page == huge_page) {
      ::madvise(pages.data(), pages.size(), MADV_HUGEPAGE);
    }
    bytes_ = pages.subspan(offset, size);
    std::ranges::fill(bytes_, std::byte{});
  }

  [[nodiscard]] MutableBytes bytes() const { return bytes_; }

 private:
  std::unique_ptr<std::byte[]> memory_;  // NOLINT(*-c-arrays)
  MutableBytes bytes_;
};

}  // namespace rpcrdma::rpcping
