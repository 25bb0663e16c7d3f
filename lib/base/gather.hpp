#pragma once

#include <algorithm>
#include <boost/container/small_vector.hpp>

#include "base/bytes.hpp"

namespace rpcrdma {

/// A run of bytes that lies in several places, none of which it owns.
class Gather {
 public:
  Gather() = default;
  explicit Gather(Bytes piece) { append(piece); }

  void append(Bytes piece) {
    if (piece.empty()) {
      return;
    }
    size_ += piece.size();
    if (!pieces_.empty() && std::to_address(pieces_.back().end()) == piece.data()) {
      pieces_.back() = {pieces_.back().data(), pieces_.back().size() + piece.size()};
    } else {
      pieces_.push_back(piece);
    }
  }

  void append(const Gather& from) {
    for (const Bytes piece : from.pieces()) {
      append(piece);
    }
  }

  /// Appends `length` bytes of `from`, starting `offset` bytes into it.
  void append(const Gather& from, std::size_t offset, std::size_t length) {
    for (Bytes piece : from.pieces_) {
      if (length == 0) {
        break;
      }
      const std::size_t skipped = std::min(offset, piece.size());
      offset -= skipped;
      piece = piece.subspan(skipped, std::min(length, piece.size() - skipped));
      length -= piece.size();
      append(piece);
    }
  }

  void clear() {
    pieces_.clear();
    size_ = 0;
  }

  /// Returns the part of `into` that is left.
  MutableBytes copy_to(MutableBytes into) const {  // NOLINT(*-use-nodiscard)
    for (const Bytes piece : pieces_) {
      into = copy(piece, into);
    }
    return into;
  }

  [[nodiscard]] std::span<const Bytes> pieces() const { return {pieces_.data(), pieces_.size()}; }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  boost::container::small_vector<Bytes, 4> pieces_;
  std::size_t size_ = 0;
};

}  // namespace rpcrdma
