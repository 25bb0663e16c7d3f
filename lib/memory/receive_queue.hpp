#pragma once

#include "memory/buffer_pool.hpp"

namespace rpcrdma::memory {

/// The Receives that are posted, oldest first, and the pool behind them.
class ReceiveQueue {
 public:
  /// Posting this many more than are needed lets one doorbell serve several messages.
  static constexpr std::size_t batch = 8;

  explicit ReceiveQueue(Registrar& registrar) : pool_(registrar) {}

  Errc attach(fabric::Endpoint& endpoint, std::size_t buffer_size);
  void detach();

  /// Has at least `wanted` posted, or as many as the device and the memory allow. Only for the
  /// first `needed` does it take memory that is scarce.
  Errc fill(std::size_t needed, std::size_t wanted) {
    return posted() < wanted ? post_more(needed, wanted) : Errc{};
  }
  [[nodiscard]] std::size_t posted() const { return count_; }

  /// The buffer of the Receive that has just completed.
  BufferPool::Buffer take();

  [[nodiscard]] const BufferPool& pool() const { return pool_; }

 private:
  Errc post_more(std::size_t needed, std::size_t wanted);

  BufferPool pool_;
  fabric::Endpoint* endpoint_ = nullptr;
  BufferPool::Queue posted_;
  std::size_t count_ = 0;
  std::vector<fabric::Receive> chain_;
};

}  // namespace rpcrdma::memory
