// Gathers records from a socket into buffers of an RDMA connection's pool.
//
// One system call reads the rest of the present fragment into its place, and what follows it into
// a small staging area. So bulk data is hardly copied, and short records come many at a time.
#pragma once

#include "base/bytes.hpp"
#include "relay/table.hpp"

namespace rpcrdma::relay {

struct Record {
  Buffer buffer;
  std::size_t size = 0;

  [[nodiscard]] Bytes bytes() const {
    return buffer ? to_bytes({buffer->data, size}) : MutableBytes();
  }
};

class RecordReader {
 public:
  enum class Input : std::uint8_t { more, dry, ended };

  explicit RecordReader(std::size_t max_message) : max_message_(max_message) {}

  /// Reads once. Only when next() has nothing. Throws Failure.
  Input fill(int socket);
  /// The next whole record among what has been read, or null. Throws Failure.
  const Record* next(rpcrdma_connection* connection);
  /// Takes the record that next() gave.
  Record take();
  /// Part of a record is here, and the rest is not.
  [[nodiscard]] bool is_amid_record() const { return !is_whole() && (begun_ || !staged_.empty()); }

 private:
  using Staging = std::array<std::byte, 32 * kib>;

  [[nodiscard]] bool is_whole() const { return last_ && missing_ == 0; }
  [[nodiscard]] MutableBytes room() const;
  void begin_fragment(std::uint32_t mark, rpcrdma_connection* connection);
  void advance(std::size_t size);

  std::size_t max_message_;
  std::unique_ptr<Staging> staging_ = std::make_unique_for_overwrite<Staging>();
  Bytes staged_;
  Record record_;
  /// Of the present fragment.
  std::size_t missing_ = 0;
  bool last_ = false;
  bool begun_ = false;
};

}  // namespace rpcrdma::relay
