// Reading and writing XDR words (RFC 4506).
#pragma once

#include <array>
#include <utility>

#include "base/gather.hpp"

namespace rpcrdma::wire {

/// Reads untrusted bytes, in one piece or many. Going past the end yields zeroes and leaves the
/// reader failed, so a caller checks ok() before it acts on what it read, not after every word.
class Reader {
 public:
  explicit Reader(Bytes bytes) : at_(bytes.begin()), end_(bytes.end()), size_(bytes.size()) {}
  explicit Reader(const Gather& bytes)
      : later_(bytes.pieces()), size_(bytes.size()), in_later_(size_) {
    next_piece();
  }

  std::uint32_t word() { return in_piece() >= word_size ? take_word() : split_word(); }

  /// As many calls of word(), with one check.
  template <std::size_t count>
  std::array<std::uint32_t, count> words() {
    return [this]<std::size_t... i>(std::index_sequence<i...>) {
      if (in_piece() < count * word_size) [[unlikely]] {
        return std::array{(void(i), split_word())...};
      }
      const Bytes bytes(at_, count * word_size);
      at_ += count * word_size;
      return std::array{load<std::uint32_t>(bytes, i * word_size)...};
    }(std::make_index_sequence<count>());
  }

  std::uint64_t hyper() {
    const auto [high, low] = words<2>();
    return std::uint64_t{high} << 32 | low;
  }

  /// Touches none of the bytes.
  void skip(std::size_t size) {
    if (size <= in_piece()) {
      at_ += static_cast<std::ptrdiff_t>(size);
    } else {
      skip_pieces(size);
    }
  }

  void fail() {
    ok_ = false;
    at_ = end_;
    later_ = {};
    in_later_ = 0;
  }

  [[nodiscard]] bool ok() const { return ok_; }
  [[nodiscard]] std::size_t position() const { return size_ - left(); }
  [[nodiscard]] std::size_t left() const { return in_piece() + in_later_; }

 private:
  [[nodiscard]] std::size_t in_piece() const { return static_cast<std::size_t>(end_ - at_); }

  std::uint32_t take_word() {
    return load<std::uint32_t>({std::exchange(at_, at_ + word_size), word_size});
  }

  void next_piece() {
    if (!later_.empty()) {
      at_ = later_.front().begin();
      end_ = later_.front().end();
      in_later_ -= in_piece();
      later_ = later_.subspan(1);
    }
  }

  [[gnu::noinline]] void skip_pieces(std::size_t size) {
    if (size > left()) {
      fail();
      return;
    }
    for (; size > in_piece(); next_piece()) {
      size -= in_piece();
    }
    at_ += static_cast<std::ptrdiff_t>(size);
  }

  [[gnu::noinline]] std::uint32_t split_word() {
    if (left() < word_size) {
      fail();
      return 0;
    }
    std::array<std::byte, word_size> bytes{};
    for (std::byte& byte : bytes) {
      if (at_ == end_) {
        next_piece();
      }
      byte = *at_++;
    }
    return load<std::uint32_t>(bytes);
  }

  Bytes::iterator at_;
  Bytes::iterator end_;
  std::span<const Bytes> later_;
  std::size_t size_;
  std::size_t in_later_ = 0;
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
