#pragma once

#include <algorithm>
#include <vector>

#include "base/bytes.hpp"

namespace rpcrdma {

/// A run of bytes that lies in several places, none of which it owns.
class Gather {
 public:
  Gather() = default;
  explicit Gather(Bytes piece) { append(piece); }

  void append(Bytes piece) {
    if (size_ == 0) [[likely]] {
      assign(piece);
    } else if (!piece.empty()) {
      append_another(piece);
    }
  }

  void assign(Bytes piece) {
    few_.front() = piece;
    size_ = piece.size();
    count_ = 1;
    if (piece.empty()) [[unlikely]] {
      count_ = 0;
    }
  }

  void append(const Gather& from) {
    for (const Bytes piece : from.pieces()) {
      append(piece);
    }
  }

  /// Appends `length` bytes of `from`, starting `offset` bytes into it.
  void append(const Gather& from, std::size_t offset, std::size_t length) {
    for (Bytes piece : from.pieces()) {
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

  void clear() { assign({}); }

  /// Returns the part of `into` that is left.
  MutableBytes copy_to(MutableBytes into) const {  // NOLINT(*-use-nodiscard)
    if (count_ == 1) [[likely]] {
      std::memcpy(into.first(size_).data(), front().data(), size_);
      return into.subspan(size_);
    }
    return copy_pieces_to(into);
  }

  /// The first piece, which is empty only if there is none.
  [[nodiscard]] Bytes front() const { return few_.front(); }
  [[nodiscard]] std::span<const Bytes> pieces() const {
    return {count_ <= few_.size() ? few_.data() : many_.data(), count_};
  }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  [[gnu::noinline]] void append_another(Bytes piece) {
    Bytes& last = count_ <= few_.size() ? few_[count_ - 1] : many_.back();
    if (std::to_address(last.end()) == piece.data()) {
      last = {last.data(), last.size() + piece.size()};
    } else if (count_ < few_.size()) {
      few_[count_++] = piece;
    } else {
      if (count_ == few_.size()) {
        many_.assign(few_.begin(), few_.end());
      }
      many_.push_back(piece);
      ++count_;
    }
    size_ += piece.size();
  }

  [[nodiscard, gnu::noinline]] MutableBytes copy_pieces_to(MutableBytes into) const {
    for (const Bytes piece : pieces()) {
      into = copy(piece, into);
    }
    return into;
  }

  std::size_t count_ = 0;
  std::size_t size_ = 0;
  /// Always starts with the first piece, so that a message of one costs no indirection.
  std::array<Bytes, 4> few_{};
  /// All pieces, if there are more than a few.
  std::vector<Bytes> many_;
};

}  // namespace rpcrdma
