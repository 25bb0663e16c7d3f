// The completion queue that the connections of one loop share on one device.
//
// Each connection reserves an entry for every request that it can have outstanding, and reuses a
// request's slot only after its completion, or a later one, has been polled. So no connection can
// overrun the queue. The queue grows with the reservations. There is a further one only where the
// device cannot resize a queue, or cannot make it any longer.
#pragma once

#include <algorithm>
#include <list>
#include <span>

#include "fabric/verbs/objects.hpp"

namespace rpcrdma::fabric::verbs {

class CompletionQueues : Immovable {
 public:
  struct Queue {
    Cq cq;
    /// What was asked for. Providers round it up, and some then report an entry too many.
    std::size_t entries = 0;
    std::size_t reserved = 0;
    bool is_armed = false;
    /// It gives no more completions, and takes no more reservations.
    bool has_failed = false;
  };

  /// Throws Failure.
  CompletionQueues(ibv_context& context, std::size_t max_entries, unsigned vector);

  /// Throws Failure.
  Queue& reserve(std::size_t entries);
  /// Once the queue pair has gone, and its last completions have been polled.
  void release(Queue& queue, std::size_t entries);

  /// Passes every completion to `take`. False if there was none.
  template <typename Take>
  bool drain(Take take) {
    bool found = false;
    for (Queue& queue : queues_) {
      for (std::size_t count = batch_.size(); count == batch_.size();) {
        count = poll(queue);
        found |= count != 0;
        std::ranges::for_each(std::span(batch_).first(count), take);
      }
    }
    return found;
  }
  /// False if a queue was not armed before: what completed meanwhile raises no event.
  bool arm();
  [[nodiscard]] int descriptor() const { return channel_->fd; }
  /// After an edge on descriptor().
  void take_events();

  /// The device has reported an error on `cq`.
  void on_error(const ibv_cq* cq);
  /// Whether a queue has failed since the last call.
  bool take_failure() { return std::exchange(has_new_failure_, false); }

 private:
  bool grow(Queue& queue, std::size_t needed) const;
  std::size_t poll(Queue& queue);
  void fail(Queue& queue);

  CompletionChannel channel_;
  std::list<Queue> queues_;
  std::size_t max_entries_;
  int vector_;
  bool has_new_failure_ = false;
  std::array<ibv_wc, 32> batch_{};
};

}  // namespace rpcrdma::fabric::verbs
