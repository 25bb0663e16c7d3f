// Gathers records from a socket into buffers of an RDMA connection's pool.
//
// One system call reads the rest of the present fragment into its place, and what follows it into
// a small staging area. So bulk data is hardly copied, and short records come many at a time.
#pragma once

#include "base/bytes.hpp"
#include "relay/buffer_budget.hpp"
#include "relay/table.hpp"

namespace rpcrdma::relay {

struct Record {
  /// Empty for a short record, until somebody wants to hold on to that.
  BufferBudget::Charge charge;
  Buffer buffer;
  std::size_t size = 0;

  [[nodiscard]] Bytes bytes() const {
    return buffer ? to_bytes({buffer->data, size}) : MutableBytes();
  }
};

class RecordReader {
 public:
  enum class Input : std::uint8_t { more, dry, ended };

  /// Records of more than `max_short` bytes wait until `account` has room for them.
  RecordReader(std::size_t max_message, std::size_t max_short, BufferBudget::Account& account)
      : max_message_(max_message), max_short_(max_short), account_(account) {}

  /// Reads once. Only when next() has nothing, and the account does not wait. Throws Failure.
  Input fill(int socket);
  /// The next whole record among what has been read, or null. Without a connection, the record
  /// lies in no pool. Throws Failure.
  Record* next(rpcrdma_connection* connection);
  /// Takes the record that next() gave.
  Record take();
  /// Part of a record is here, and the rest is not.
  [[nodiscard]] bool is_amid_record() const { return !is_whole() && (begun_ || !staged_.empty()); }

 private:
  using Staging = std::array<std::byte, 32 * kib>;

  [[nodiscard]] bool is_whole() const { return last_ && missing_ == 0; }
  [[nodiscard]] MutableBytes room() const;
  bool begin_fragment(rpcrdma_connection* connection);
  bool make_room(std::size_t length, bool last, rpcrdma_connection* connection);
  void advance(std::size_t size);

  std::size_t max_message_;
  std::size_t max_short_;
  BufferBudget::Account& account_;
  std::unique_ptr<Staging> staging_ = std::make_unique_for_overwrite<Staging>();
  Bytes staged_;
  Record record_;
  /// Of the present fragment.
  std::size_t missing_ = 0;
  bool last_ = false;
  bool begun_ = false;
};

}  // namespace rpcrdma::relay
