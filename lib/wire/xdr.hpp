// Reading and writing XDR words (RFC 4506).
#pragma once

#include <array>

#include "base/gather.hpp"

namespace rpcrdma::wire {

/// Reads untrusted bytes, in one piece or many. Going past the end yields zeroes and leaves the
/// reader failed, so a caller checks ok() before it acts on what it read, not after every word.
class Reader {
 public:
  explicit Reader(Bytes bytes) : piece_(bytes), size_(bytes.size()), left_(size_) {}
  explicit Reader(const Gather& bytes) : later_(bytes.pieces()), size_(bytes.size()), left_(size_) {
    next_piece();
  }

  std::uint32_t word() {
    if (piece_.size() < word_size) [[unlikely]] {
      return split_word();
    }
    const auto value = load<std::uint32_t>(piece_);
    piece_ = piece_.subspan(word_size);
    left_ -= word_size;
    return value;
  }

  std::uint64_t hyper() {
    const std::uint64_t high = word();
    return high << 32 | word();
  }

  /// Touches none of the bytes.
  void skip(std::size_t size) {
    if (size > left_) {
      fail();
      return;
    }
    left_ -= size;
    while (size > piece_.size()) {
      size -= piece_.size();
      next_piece();
    }
    piece_ = piece_.subspan(size);
  }

  void fail() {
    ok_ = false;
    piece_ = {};
    later_ = {};
    left_ = 0;
  }

  [[nodiscard]] bool ok() const { return ok_; }
  [[nodiscard]] std::size_t position() const { return size_ - left_; }
  [[nodiscard]] std::size_t left() const { return left_; }

 private:
  void next_piece() {
    if (!later_.empty()) {
      piece_ = later_.front();
      later_ = later_.subspan(1);
    }
  }

  std::uint32_t split_word() {
    if (left_ < word_size) {
      fail();
      return 0;
    }
    std::array<std::byte, word_size> bytes{};
    for (std::byte& byte : bytes) {
      if (piece_.empty()) {
        next_piece();
      }
      byte = piece_.front();
      piece_ = piece_.subspan(1);
    }
    left_ -= word_size;
    return load<std::uint32_t>(bytes);
  }

  Bytes piece_;
  std::span<const Bytes> later_;
  std::size_t size_;
  std::size_t left_;
  bool ok_ = true;
};

/// Writes into room that the caller has measured beforehand.
class Writer {
 public:
  explicit Writer(MutableBytes room) : room_(room) {}

  void word(std::uint32_t value) { put(value); }
  void hyper(std::uint64_t value) { put(value); }
  [[nodiscard]] MutableBytes rest() const { return room_; }

 private:
  template <typename T>
  void put(T value) {
    store(room_, 0, value);
    room_ = room_.subspan(sizeof value);
  }

  MutableBytes room_;
};

}  // namespace rpcrdma::wire
