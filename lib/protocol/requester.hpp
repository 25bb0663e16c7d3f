// The side of a connection that sends calls: a client's forward channel, a server's backchannel.
//
// A call waits for a credit, a Receive and memory, in the order in which it was lent. Its reply is
// checked against its plan, the peer's access is revoked, and only then is it finished.
//
// A call that times out or is cancelled in flight is finished at once but stays here, abandoned,
// with its credit and its pool memory: a late RDMA Write to a dead handle would cost every other
// call the connection.
//
// A call whose reply the server keeps stays in flight, with its credit. It offers room ahead of
// all calls that wait, or declines the reply if it has been given up.
#pragma once

#include "protocol/call_queue.hpp"
#include "protocol/calls_in_flight.hpp"

namespace rpcrdma::protocol {

class Requester : Immovable {
 public:
  Requester(Resources& resources, CallQueue& queue);
  ~Requester() { queue_.drop_memory(); }

  // For the handle that chooses a connection for each call.

  /// Takes a call that waits, and that no other requester has.
  void lend(Call& call);
  /// The same, but on a steady connection a call without chunks is queued as a Send at once. If
  /// this throws, it has not taken the call.
  void send_or_lend(Call& call);
  /// Returns to the queue the waiting calls for which `moves` holds.
  template <typename Condition>
  void give_back(Condition moves) {
    Calls leaving;
    waiting_.remove_and_dispose_if(moves, [this, &leaving](Call* call) {
      unplan(*call);
      free_resources(*call);
      leaving.push_back(*call);
    });
    queue_.take_back(leaving);
  }
  void fail_waiting(const Error& why) { queue_.fail(waiting_, why); }
  /// A call waits for a credit. If none can come back, this ends the connection.
  void wait_for_credit();

  [[nodiscard]] const Calls& waiting() const { return waiting_; }
  [[nodiscard]] bool has_waiting() const { return !waiting_.empty(); }
  /// Calls that wait or are in flight.
  [[nodiscard]] std::size_t load() const { return load_; }
  /// The last transmit() left a call waiting.
  [[nodiscard]] bool is_blocked() const { return is_blocked_ && !waiting_.empty(); }
  /// Whether a caller waits for a call that has been sent.
  [[nodiscard]] bool has_callers() const {
    return resources_.credits.in_flight() != abandoned_ + (probe_ != nullptr ? 1 : 0);
  }
  /// Whether there are calls to post, and none that a caller waits for has been posted.
  [[nodiscard]] bool is_leaving_idle() const {
    return !resources_.sends.is_posted(first_after_idle_) ||
           (resources_.needs_review && has_waiting() && !has_callers());
  }

  // For the connection.

  /// Queues the calls that can go. True if one waits for memory.
  bool transmit();
  /// For a reply or an RDMA_ERROR.
  void on_reply(Arrival arrival);
  /// False if `handle` is not that call's to invalidate.
  bool on_invalidation(Xid xid, Handle handle);
  void on_send_progress();
  /// The fabric has stopped. A client's calls that were never sent, or may be sent again, go on
  /// waiting.
  void on_disconnect(const Error& why);
  [[nodiscard]] bool awaits(Xid xid) { return in_flight_.link_to(xid) != nullptr; }
  [[nodiscard]] bool owes_room() const { return !needing_room_.empty(); }
  [[nodiscard]] bool is_revoking() const { return !revoking_.empty(); }

  // For the watchdog.

  /// Spends the reserved credit, if there is one, on a NULL call that nobody waits for.
  void probe();
  /// That much time has passed. Gives up the calls whose kept reply is gone by now.
  void age_needing_room(Duration time);
  [[nodiscard]] bool is_probing() const { return probe_ != nullptr; }
  /// Whether a call in flight has a deadline that is still ahead.
  [[nodiscard]] bool has_patient_calls() const;
  /// The sequence number of the oldest resend that is in flight; 0 if there is none.
  [[nodiscard]] std::uint64_t oldest_resend() const;
  [[nodiscard]] bool awaits_resend() const {
    return resources_.counters.retransmits != resources_.entry.record().earlier.retransmits &&
           oldest_resend() != 0;
  }

  // For the queue.

  /// The calls without chunks whose Sends are last in the queue wait again, so that one which is
  /// given up before a flush never leaves.
  void take_back_unposted();
  /// The caller of a call in flight has been told that it is over.
  void abandon(Call& call);
  void give_up_revoking();
  /// The call leaves this requester, and keeps only the memory that its reply lies in.
  void free_resources(Call& call);
  [[nodiscard]] const void* trace_id() const { return &resources_; }

 private:
  /// The binds of a Read chunk and of one offered chunk, and the Send.
  static constexpr std::size_t max_work_per_call = memory::max_segments + 2;

  /// For the first call that waits. try_later if it waits for memory, `blocked` for anything else.
  Errc transmit(Call& call);
  Errc refuse_twin(Call& call, const Call* twin) const;
  [[nodiscard]] bool has_buffers() const;
  /// Like prepare_chunks(), for all that the call needs.
  Errc prepare(Call& call);
  /// `hopeless` gets the cause if waiting cannot help.
  bool find_buffers(Error* hopeless = nullptr);
  void break_deadlock();
  [[nodiscard]] std::uint32_t credit_field(const Call& call) const;
  void send(Call& call, Call*& link);
  void send_with_chunks(Call& call);
  void return_credit(Call*& link);
  void take_reply(Call& call, Arrival& arrival);
  void take_error(Call& call, const wire::Header& header);
  [[nodiscard]] bool has_run(const Call& call, wire::ErrorCode code) const;
  bool revoke(Call& call);
  void on_revoked(Call& call);
  void process_reply(Call& call);
  bool retry(Call& call);
  void on_kept(Call& call, const wire::Header& header);
  void queue_for_room(Call& call);
  /// True if an offer waits for memory.
  bool offer_room();
  /// Ends a call in flight with the `failure` that it has.
  void give_up(Call& call);
  void uncount(Call& call);
  void free_chunks(Call& call);
  void note_refusal(const Call& call);
  [[nodiscard]] bool may_resend(const Call& call) const;
  void unplan(Call& call);

  Resources& resources_;
  CallQueue& queue_;
  Calls waiting_;
  Calls sent_;
  Calls revoking_;
  List<Call, &Call::by_room> needing_room_;
  CallsInFlight in_flight_;
  std::size_t abandoned_ = 0;
  std::size_t load_ = 0;
  bool short_of_credit_ = false;
  bool is_blocked_ = false;
  memory::SendQueue::Ticket first_after_idle_{};
  Call* probe_ = nullptr;
  wire::Header header_;
  Gather payload_;
};

}  // namespace rpcrdma::protocol
