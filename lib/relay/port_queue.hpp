// The source ports that a relay's server sees.
//
// A server's reply cache knows a client by address and port, and remembers it for minutes. A
// connection that got a recent port could be answered with another connection's replies.
#pragma once

#include <memory>
#include <mutex>

#include "base/ring.hpp"
#include "base/types.hpp"

namespace rpcrdma::relay {

/// Hands out the port that has been unused longest. Shared by all threads.
class PortQueue : Immovable {
  struct GiveBack {
    void operator()(PortQueue* queue) const;
    std::uint16_t port;
  };

 public:
  /// The port is in use for as long as this lives.
  class Lease {
   public:
    Lease() = default;
    [[nodiscard]] std::uint16_t port() const { return queue_.get_deleter().port; }
    explicit operator bool() const { return queue_ != nullptr; }

   private:
    friend class PortQueue;
    Lease(PortQueue& queue, std::uint16_t port) : queue_(&queue, {port}) {}

    std::unique_ptr<PortQueue, GiveBack> queue_{nullptr, {0}};
  };

  /// It starts at a random port, so that a restarted relay does not repeat its recent ones.
  PortQueue(std::uint16_t lowest, std::uint16_t highest);

  /// Empty if all are in use.
  Lease take();
  [[nodiscard]] std::size_t capacity() const { return capacity_; }

 private:
  std::size_t capacity_;
  std::mutex mutex_;
  Ring<std::uint16_t> unused_;
};

}  // namespace rpcrdma::relay
