// One RPC-over-RDMA connection, at either end, over however many connections of a fabric it takes.
//
// It has no socket, thread or clock, and calls nobody back. Its owner polls it, takes what is
// finished from the requester and the responder, flushes it, and tells it the time.
#pragma once

#include "protocol/requester.hpp"
#include "protocol/responder.hpp"
#include "protocol/watchdog.hpp"

namespace rpcrdma::protocol {

class Connection : Immovable {
 public:
  enum class State : std::uint8_t { detached, connecting, established, failed };

  /// `waker` outlives it, and hears when memory that it waits for may have come back.
  Connection(Role role, Options options, const Environment& environment,
             memory::Waker* waker = nullptr);
  ~Connection();

  void attach(std::unique_ptr<fabric::Endpoint> endpoint);
  /// Destroys the endpoint of a connection that has failed, and returns why it did.
  Error detach();
  void fail(Error why) { channel_.fail(std::move(why)); }
  /// The peer has hung up. Its replies are still taken, but none of its calls is handed out.
  void on_hang_up() { channel_.peer_has_left = true; }

  /// Handles what the fabric has completed; false if that is nothing.
  bool poll();
  /// Posts all that can go, as one chain.
  void flush();
  /// False if flush() would do nothing.
  [[nodiscard]] bool has_output() const {
    return has_queued() || !channel_.sends.is_flushed() ||
           channel_.receives.posted() < channel_.receives_owed();
  }
  /// Ends overdue calls, probes, and frees idle memory. True if a flush() is due.
  bool keep_time(Time now);
  /// When to poll, flush and keep time again at the latest.
  Time next_due(Time now);

  [[nodiscard]] State state() const { return channel_.failure ? State::failed : state_; }
  /// Also if it has failed since.
  [[nodiscard]] bool was_established() const { return state_ == State::established; }
  /// Nothing will complete when that changes, so flush() is due whenever it is woken.
  [[nodiscard]] bool waits_for_memory() const { return starved_; }
  /// It has memory to free, but next_due() has not been asked since.
  [[nodiscard]] bool needs_timer() const {
    return trim_at_ == never && (channel_.bulk.keeps_any() || channel_.sends.pool().may_shrink());
  }
  /// Whether its user still holds a call, a request or a buffer.
  [[nodiscard]] bool in_use() const;
  /// Whether every request that was handed out has been answered, and the replies have left.
  [[nodiscard]] bool is_drained() const;
  [[nodiscard]] Counters counters() const;

  Channel& channel() { return channel_; }
  Requester& requester() { return requester_; }
  Responder& responder() { return responder_; }

 private:
  [[nodiscard]] wire::PrivateData own_private_data() const;
  void on_prepared();
  void on_established();
  void on_received(const fabric::Completion& completion);
  [[nodiscard]] bool has_queued() const {
    return starved_ || requester_.has_waiting() || responder_.has_queued();
  }
  void transmit();
  void queue_for_memory();

  memory::Waker* waker_;
  Channel channel_;
  Requester requester_;
  Responder responder_;
  Watchdog watchdog_;
  State state_ = State::detached;
  bool starved_ = false;
  bool needs_retry_ = false;
  Time retry_at_ = never;
  Time trim_at_ = never;
  wire::Header header_;
  std::array<fabric::Completion, 34> completions_;
};

}  // namespace rpcrdma::protocol
