// On a stream, a message is a record: fragments that each start with a mark (RFC 5531, section 11).
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/types.hpp"

namespace rpcrdma {

inline constexpr std::size_t mark_size = word_size;
/// The other bits of a mark are the fragment's length.
inline constexpr std::uint32_t last_fragment = 0x8000'0000;

/// Gathers records from a socket, into memory that a derived class provides.
///
/// One system call reads the rest of the present fragment into its place, and what follows it into
/// a small staging area. So bulk data is hardly copied, and short records come many at a time.
class RecordReader : Immovable {
 public:
  /// What a read gave: as much as it had room for, all that there was, no byte, or the end.
  enum class Input : std::uint8_t { more, all, none, ended };

  explicit RecordReader(std::size_t max_message) : max_message_(max_message) {}
  virtual ~RecordReader() = default;

  /// Reads once. Only after next() had nothing, and did not wait for memory. Throws Failure.
  Input fill(int socket);
  /// The next whole record among what has been read. It is the same until pop(). Throws Failure.
  std::optional<Bytes> next();
  void pop();
  /// Part of a record is here, and the rest is not.
  [[nodiscard]] bool is_amid_record() const { return !is_whole() && (begun_ || !staged_.empty()); }

 protected:
  /// Memory of `needed` bytes or more that starts with `gathered`, which lies in the memory that
  /// was last returned. If it has to grow, then to `wanted`. Nothing if the record has to wait.
  virtual std::optional<MutableBytes> reserve(Bytes gathered, std::size_t needed,
                                              std::size_t wanted) = 0;

 private:
  using Staging = std::array<std::byte, 32 * kib>;

  [[nodiscard]] bool is_whole() const { return last_ && room_.empty(); }
  bool begin_fragment();
  void advance(std::size_t size);

  std::size_t max_message_;
  std::unique_ptr<Staging> staging_ = std::make_unique_for_overwrite<Staging>();
  Bytes staged_;
  Bytes gathered_;
  /// For the rest of the present fragment, right behind `gathered_`.
  MutableBytes room_;
  bool last_ = false;
  bool begun_ = false;
};

inline void RecordReader::advance(std::size_t size) {
  gathered_ = {gathered_.data(), gathered_.size() + size};
  room_ = room_.subspan(size);
}

inline RecordReader::Input RecordReader::fill(int socket) {
  const std::size_t kept = staged_.size();
  if (kept != 0 && staged_.data() != staging_->data()) {
    std::memmove(staging_->data(), staged_.data(), kept);
  }
  staged_ = Bytes(*staging_).first(kept);

  const std::array targets{to_iovec(room_), to_iovec(Bytes(*staging_).subspan(kept))};
  const ssize_t result = ::readv(socket, targets.data(), targets.size());
  if (result < 0 && errno != EAGAIN) {
    throw Failure(system_error("cannot read from the stream"));
  }
  if (result <= 0) {
    return result == 0 ? Input::ended : Input::none;
  }
  const auto size = static_cast<std::size_t>(result);
  const std::size_t placed = std::min(size, room_.size());
  advance(placed);
  staged_ = Bytes(*staging_).first(kept + size - placed);
  return staged_.size() == staging_->size() ? Input::more : Input::all;
}

/// False if the fragment has to wait, for more of its bytes or for memory.
inline bool RecordReader::begin_fragment() {
  const auto mark = load<std::uint32_t>(staged_);
  const std::size_t length = mark & ~last_fragment;
  const bool last = (mark & last_fragment) != 0;
  const std::size_t needed = gathered_.size() + length;
  if (needed > max_message_) {
    throw Failure(Errc::too_big,
                  fmt::format("the stream has a record of {} bytes or more, and `max_message` is "
                              "{}; raise that, if the other end does speak ONC RPC",
                              needed, max_message_));
  }
  // A peer that sends a mark and little else gets no memory to keep from others.
  if (staged_.size() < std::min(mark_size + length, staging_->size())) {
    return false;
  }
  // Growing by steps of a fragment would take quadratic time.
  const auto memory =
      reserve(gathered_, needed, last ? needed : std::min(2 * needed, max_message_));
  if (!memory) {
    return false;
  }
  gathered_ = memory->first(gathered_.size());
  room_ = memory->subspan(gathered_.size(), length);
  staged_ = staged_.subspan(mark_size);
  last_ = last;
  begun_ = true;
  return true;
}

inline std::optional<Bytes> RecordReader::next() {
  while (!is_whole()) {
    if (room_.empty() ? staged_.size() < mark_size || !begin_fragment() : staged_.empty()) {
      return std::nullopt;
    }
    const std::size_t size = std::min(room_.size(), staged_.size());
    copy(staged_.first(size), room_);
    advance(size);
    staged_ = staged_.subspan(size);
  }
  return gathered_;
}

inline void RecordReader::pop() {
  gathered_ = {};
  last_ = begun_ = false;
}

}  // namespace rpcrdma
