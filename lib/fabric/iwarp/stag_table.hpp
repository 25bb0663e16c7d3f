#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "base/bytes.hpp"
#include "base/types.hpp"

namespace rpcrdma::fabric::iwarp {

/// Memory that the peer may reach. Its tagged offsets start at 0, so no address is given away.
struct TaggedBuffer {
  enum class Access : std::uint8_t { none, read, write };

  Handle stag{};
  MutableBytes bytes;
  Access access = Access::none;
  /// The end of the furthest access so far, and the sum of all accesses.
  std::size_t reached = 0;
  std::size_t moved = 0;

  /// Returns these bytes, which are within the buffer, and counts them. Bytes that a Write skips
  /// are cleared, so that they cannot pass on what the buffer held before.
  MutableBytes use(std::size_t offset, std::size_t size) {
    if (access == Access::write && offset > reached) {
      std::ranges::fill(bytes.subspan(reached, offset - reached), std::byte{});
    }
    reached = std::max(reached, offset + size);
    moved += size;
    return bytes.subspan(offset, size);
  }
};

/// One stream's STags. All 32 bits of each are random: one is drawn until its low bits name a
/// free slot, so that finding it again takes no search.
class StagTable {
 public:
  /// Gives `buffer` a new STag. It must stay where it is until remove().
  void add(TaggedBuffer& buffer);
  /// Does nothing if it is not there.
  void remove(TaggedBuffer& buffer);
  /// Null unless the peer has some access.
  [[nodiscard]] TaggedBuffer* find(Handle stag) const;

 private:
  [[nodiscard]] std::size_t slot_of(Handle stag) const { return raw(stag) & (slots_.size() - 1); }
  Handle draw();

  std::vector<TaggedBuffer*> slots_ = std::vector<TaggedBuffer*>(16);
  std::size_t used_ = 0;
  std::array<Handle, 64> random_{};
  std::size_t random_left_ = 0;
};

}  // namespace rpcrdma::fabric::iwarp
