// Gathers records into buffers of an RDMA connection's pool, within the BufferBudget.
#pragma once

#include "base/record_reader.hpp"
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

class PooledReader final : RecordReader {
 public:
  /// Records of more than `max_short` bytes wait until `account` has room for them.
  PooledReader(std::size_t max_message, std::size_t max_short, BufferBudget::Account& account)
      : RecordReader(max_message), max_short_(max_short), account_(account) {}

  using RecordReader::fill;
  using RecordReader::is_amid_record;

  /// The next whole record among what has been read, or null. Without a connection, the record
  /// lies in no pool. Throws Failure.
  Record* peek(rpcrdma_connection* connection);
  /// Takes the record that peek() gave.
  Record take();

 private:
  std::optional<MutableBytes> reserve(Bytes gathered, std::size_t needed,
                                      std::size_t wanted) override;

  std::size_t max_short_;
  BufferBudget::Account& account_;
  rpcrdma_connection* connection_ = nullptr;
  Record record_;
};

}  // namespace rpcrdma::relay
