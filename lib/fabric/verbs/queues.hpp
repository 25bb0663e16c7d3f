// A queue pair, and the completions that its loop has polled for it.
#pragma once

#include <boost/circular_buffer.hpp>

#include "base/ring.hpp"
#include "fabric/verbs/loop_device.hpp"

namespace rpcrdma::fabric::verbs {

class Queues final : public LoopDevice::Member {
 public:
  /// Lowers the depths in `properties` to what the device gives. `rouse` is called when there is
  /// news for poll(). `lock_limit` is as in LockedMemory. Throws Failure.
  Queues(const std::shared_ptr<LoopDevice>& device, Domain& domain, Properties& properties,
         std::size_t lock_limit, std::function<void()> rouse);

  /// Each returns 0 or an errno value.
  int post(std::span<const Receive> receives);
  int post(std::span<const Work> chain);
  /// As Endpoint::nudge().
  void nudge();

  /// Returns how many of `out` it filled. Failed requests fill none, and show in failure().
  std::size_t poll(std::span<Completion> out);
  /// Whether poll() would fill none.
  [[nodiscard]] bool drained() const { return !has_done_more_ && arrivals_.empty(); }
  /// Takes all that the device has, without waiting for the loop.
  void catch_up();
  /// The first status that is not a flush, since flushes are its consequence; else a flush.
  [[nodiscard]] ibv_wc_status failure() const { return failure_; }
  /// Whether a bind was among the work that has failed or been flushed.
  [[nodiscard]] bool has_lost_bind() const { return has_lost_bind_; }
  /// What the device has reported besides, or null.
  [[nodiscard]] const char* cause() const { return cause_; }

  void enter_error_state();

 protected:
  void complete(const ibv_wc& completion) noexcept override;
  void fail(const char* cause) noexcept override;

 private:
  struct Arrival {
    std::uint32_t length = 0;
    std::optional<Handle> invalidated;
  };

  [[nodiscard]] std::uint64_t id_of(std::uint32_t lower_half) const {
    return std::uint64_t{serial()} << 32 | lower_half;
  }
  /// The number of the Work with that lower half.
  [[nodiscard]] std::uint64_t number_of(std::uint32_t lower_half) const;
  void describe(const Work& work, ibv_send_wr& wr, ibv_sge& sge);
  int post_send(ibv_send_wr& first);
  /// Posts a chain again, from the request that the provider has refused.
  int post_as_plain_sends(ibv_send_wr& refused);
  void on_done(std::uint64_t number);
  /// How much Work is done.
  [[nodiscard]] std::uint64_t done() const;

  std::function<void()> rouse_;
  ProtectionDomain parent_domain_;
  QueuePair qp_;
  unsigned invalidated_flags_;
  bool is_siw_;
  std::size_t max_inline_ = 0;
  std::uint64_t posted_ = 0;
  std::uint64_t highest_done_ = 0;
  std::uint64_t last_bind_ = 0;
  Ring<std::uint64_t> reads_;
  unsigned unsignalled_ = 0;
  unsigned nudges_ = 0;
  bool has_heard_ = false;
  bool has_done_more_ = false;
  bool has_lost_bind_ = false;
  /// With room for every Receive, so that complete() allocates nothing.
  boost::circular_buffer<Arrival> arrivals_;
  ibv_wc_status failure_ = IBV_WC_SUCCESS;
  const char* cause_ = nullptr;
  std::vector<ibv_send_wr> sends_;
  std::vector<ibv_recv_wr> receives_;
  std::vector<ibv_sge> sges_;
};

/// Tries whether RLIMIT_MEMLOCK has room for the queues of a connection, and `pools` beside them.
bool can_lock_connection(ibv_device& device, std::size_t receive_depth, MutableBytes pools);

/// Soft-iWARP, and Soft-RoCE.
bool is_siw(const ibv_device_attr& device);
bool is_rxe(const ibv_device_attr& device);

}  // namespace rpcrdma::fabric::verbs
