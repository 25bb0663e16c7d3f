// One RPC-over-RDMA connection, at either end, over however many connections of a fabric it takes.
//
// It has no socket, thread or clock, and calls nobody back. Its owner polls it, takes what is
// finished from the call queue and the responder, flushes it, and tells it the time.
#pragma once

#include "protocol/requester.hpp"
#include "protocol/responder.hpp"
#include "protocol/watchdog.hpp"

namespace rpcrdma::protocol {

class Connection : Immovable {
 public:
  using State = ConnectionState;

  /// `calls` and `waker` outlive it. `waker` hears when memory that it waits for may have come
  /// back.
  Connection(Role role, Options options, const Environment& environment, CallQueue& calls,
             memory::Waker* waker = nullptr);
  ~Connection();

  /// A client sends `identity`, if `extensions` allows that.
  void attach(std::unique_ptr<fabric::Endpoint> endpoint,
              const std::optional<wire::Identity>& identity = {});
  /// Destroys the endpoint of a connection that has failed, and returns why it did.
  Error detach();
  void fail(Error why) { resources_.fail(std::move(why)); }
  /// The peer has hung up. Its replies are still taken, but none of its calls is handed out.
  void on_hang_up() { resources_.peer_has_left = resources_.needs_review = true; }

  /// Handles what the fabric has completed; false if that is nothing.
  bool poll();
  /// Posts all that can go, as one chain.
  void flush();
  /// False if flush() would do nothing.
  [[nodiscard]] bool has_output() const {
    return has_queued() || !resources_.sends.is_flushed() ||
           resources_.receives.posted() < resources_.credits.receives_wanted();
  }
  /// Probes, finds stalls, and frees idle memory. True if a flush() is due.
  bool keep_time(Time now);
  /// When to poll, flush and keep time again at the latest.
  Time next_due(Time now);

  /// While this is false, nothing has happened but messages without chunks that went straight
  /// through. So nothing is queued or has failed, and next_due() still holds.
  [[nodiscard]] bool needs_review() const { return resources_.needs_review; }
  void ask_for_review() { resources_.needs_review = true; }
  /// For an owner that has flushed, asked next_due(), and has nothing to do itself.
  void end_review() { resources_.needs_review = !is_steady(); }
  /// Whether there is nothing for a review to do.
  [[nodiscard]] bool is_steady() const;

  [[nodiscard]] State state() const { return resources_.state; }
  /// Also if it has failed since.
  [[nodiscard]] bool was_established() const { return was_established_; }
  /// Nothing will complete when that changes, so flush() is due whenever it is woken.
  [[nodiscard]] bool waits_for_memory() const { return starved_; }
  /// It has memory to free, but next_due() has not been asked since.
  [[nodiscard]] bool needs_timer() const {
    return trim_at_ == never &&
           (resources_.bulk.keeps_any() || resources_.sends.pool().may_shrink());
  }
  /// Whether its user still holds a request or a buffer.
  [[nodiscard]] bool in_use() const;
  /// Whether every request that was handed out has been answered, and the replies have left.
  [[nodiscard]] bool is_drained() const;
  [[nodiscard]] Counters counters() const;
  /// Writes to entry() what is not counted there in place.
  void update_figures();
  [[nodiscard]] Time time() const { return resources_.time; }
  void set_time(Time now) { resources_.time = now; }
  stats::ConnectionEntry& entry() { return resources_.entry; }

  /// Null while it is detached.
  [[nodiscard]] fabric::Endpoint* endpoint() const { return resources_.endpoint.get(); }
  [[nodiscard]] const Negotiated& negotiated() const { return resources_.negotiated; }
  [[nodiscard]] const Credits& credits() const { return resources_.credits; }
  /// At a server, the client's, once its request to connect has come.
  [[nodiscard]] const std::optional<wire::Identity>& identity() const { return identity_; }
  /// Lines for the log, which the owner takes.
  std::vector<std::string>& refusals() { return resources_.refusals; }
  memory::BulkPool& pool() { return resources_.bulk; }
  /// As memory::Registrar::forget().
  bool forget_announced(std::uintptr_t address) { return resources_.registrar.forget(address); }

  /// For tests, which look inside.
  Resources& resources() { return resources_; }
  Requester& requester() { return requester_; }
  [[nodiscard]] const Requester& requester() const { return requester_; }
  Responder& responder() { return responder_; }

 private:
  [[nodiscard]] std::size_t buffer_size() const;
  [[nodiscard]] wire::PrivateData own_private_data() const;
  [[nodiscard]] std::size_t half_of_flight() const;
  void count_pools(Counters& counters) const;
  void on_prepared();
  void on_established();
  void on_event(fabric::Event event);
  void on_received(const fabric::Completion& completion);
  void on_any_message(const fabric::Completion& completion, memory::BufferPool::Buffer buffer);
  void on_send_progress();
  [[nodiscard]] bool has_queued() const {
    return starved_ || requester_.has_waiting() || requester_.owes_room() ||
           responder_.has_queued();
  }
  /// Queues all that can go. False if the connection has failed, or is not established.
  bool transmit();
  void queue_for_memory(bool is_starved);

  memory::Waker* waker_;
  Resources resources_;
  Requester requester_;
  Responder responder_;
  Watchdog watchdog_;
  bool was_established_ = false;
  std::optional<wire::Identity> identity_;
  bool starved_ = false;
  bool needs_retry_ = false;
  Time retry_at_ = never;
  Time trim_at_ = never;
  std::size_t min_batch_;
  wire::Header header_;
  std::array<fabric::Completion, 34> completions_;
};

}  // namespace rpcrdma::protocol
