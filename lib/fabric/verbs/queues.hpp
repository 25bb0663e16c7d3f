// A queue pair and the one completion queue that serves both its halves.
//
// That queue has a place for every request that can be outstanding, and a request's slot is reused
// only after its completion, or a later one, has been polled. So it cannot overrun, and any other
// fatal error flushes the Receives, of which one is always posted. That is why the device's
// asynchronous events are left alone: librdmacm shares them among all its users in the process,
// and whoever reads one takes it from the others.
#pragma once

#include "base/ring.hpp"
#include "fabric/fabric.hpp"
#include "fabric/verbs/objects.hpp"

namespace rpcrdma::fabric::verbs {

class Queues : Immovable {
 public:
  /// Lowers the depths in `properties` to what the device gives. Throws Failure.
  Queues(Domain& domain, const ibv_device_attr& device, Properties& properties);
  ~Queues();

  /// Each returns 0 or an errno value.
  int post(std::span<const Receive> receives);
  int post(std::span<const Work> chain);
  /// As Endpoint::nudge().
  void nudge();

  /// Returns how many of `out` it filled. Failed requests fill none, and show in failure().
  std::size_t poll(std::span<Completion> out);
  /// Whether the last poll() left the queue empty.
  [[nodiscard]] bool drained() const { return drained_; }
  /// The first status that is not a flush, since flushes are its consequence; else a flush.
  [[nodiscard]] ibv_wc_status failure() const { return failure_; }

  [[nodiscard]] int descriptor() const { return channel_->fd; }
  void take_events();
  /// False if it was not armed before: what completed meanwhile raises no event.
  bool arm();
  void enter_error_state();

 private:
  void describe(const Work& work, ibv_send_wr& wr, ibv_sge& sge);
  /// How much Work is done, now that the entry `id` is.
  std::uint64_t done_with(std::uint64_t id);

  CompletionChannel channel_;
  Cq cq_;
  QueuePair qp_;
  unsigned invalidated_flags_;
  bool is_iwarp_;
  std::size_t max_inline_ = 0;
  std::uint64_t posted_ = 0;
  std::uint64_t highest_done_ = 0;
  Ring<std::uint64_t> reads_;
  unsigned unsignalled_ = 0;
  unsigned unacknowledged_ = 0;
  bool has_heard_ = false;
  bool armed_ = false;
  bool drained_ = true;
  ibv_wc_status failure_ = IBV_WC_SUCCESS;
  std::vector<ibv_send_wr> sends_;
  std::vector<ibv_recv_wr> receives_;
  std::vector<ibv_sge> sges_;
  std::array<ibv_wc, 32> completions_{};
};

/// Tries whether RLIMIT_MEMLOCK has room for the queues of a connection, and `pools` beside them.
bool can_lock_connection(ibv_device& device, std::size_t receive_depth, MutableBytes pools);

/// Soft-iWARP, and Soft-RoCE.
bool is_siw(const ibv_device_attr& device);
bool is_rxe(const ibv_device_attr& device);

}  // namespace rpcrdma::fabric::verbs
