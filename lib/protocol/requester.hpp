// The side of a connection that sends calls: a client's forward channel, a server's backchannel.
//
// A call waits for a credit, a Receive and memory, in the order in which it was submitted. Its
// reply is checked against its plan, the peer's access is revoked, and only then is it finished.
//
// A call that times out or is cancelled in flight is finished at once but stays here, abandoned,
// with its credit and its pool memory: a late RDMA Write to a dead handle would cost every other
// call the connection.
#pragma once

#include <boost/intrusive/set.hpp>
#include <boost/intrusive/unordered_set.hpp>

#include "base/recycler.hpp"
#include "protocol/call.hpp"

namespace rpcrdma::protocol {

class Requester : Immovable {
 public:
  explicit Requester(Channel& channel);

  /// A call to fill in and submit().
  Call& draft();
  /// Unless it is refused, the call comes out of take_finished() exactly once.
  Error submit(Call& call);
  void cancel(Call& call);
  void cancel_all();
  Call* take_finished() { return take_front(finished_); }
  [[nodiscard]] bool has_finished() const { return !finished_.empty(); }
  void release(Call& call);

  void on_established();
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
  void fail_waiting(const Error& why);

  /// Spends the reserved credit, if there is one, on a NULL call that nobody waits for.
  void probe();
  [[nodiscard]] bool is_probing() const { return probe_ != nullptr; }
  /// Whether a call in flight has a deadline that is still ahead.
  [[nodiscard]] bool has_patient_calls() const;

  /// Why there is no connection, for the calls that time out meanwhile.
  void set_obstacle(const Error& why) { obstacle_ = why; }
  void expire(Time now);
  [[nodiscard]] Time next_deadline() const;

  [[nodiscard]] bool awaits(Xid xid) const { return in_flight_.find(xid) != in_flight_.end(); }
  [[nodiscard]] bool has_waiting() const { return !waiting_.empty(); }
  /// Calls that wait or are in flight.
  [[nodiscard]] std::size_t load() const { return load_; }
  [[nodiscard]] std::size_t calls_held() const { return calls_.in_use(); }
  /// How many of our caller's calls may be in flight.
  [[nodiscard]] std::uint32_t window() const {
    return window_ - (window_ > 1 && channel_.probes() ? 1 : 0);
  }

 private:
  struct XidOf {
    using type = Xid;
    Xid operator()(const Call& call) const { return call.rpc.xid; }
  };
  struct XidHash {
    std::size_t operator()(Xid xid) const { return raw(xid) * 0x9e3779b97f4a7c15ULL >> 40; }
  };
  struct DeadlineOf {
    using type = Time;
    Time operator()(const Call& call) const { return call.deadline; }
  };
  template <auto hook>
  using Through =
      boost::intrusive::member_hook<Call, std::remove_reference_t<decltype(Call().*hook)>, hook>;
  using Uncounted = boost::intrusive::constant_time_size<false>;
  using ByXid = boost::intrusive::unordered_set<
      Call, Through<&Call::by_xid>, Uncounted, boost::intrusive::key_of_value<XidOf>,
      boost::intrusive::hash<XidHash>, boost::intrusive::power_2_buckets<true>>;
  using ByDeadline = boost::intrusive::multiset<Call, Through<&Call::by_deadline>, Uncounted,
                                                boost::intrusive::key_of_value<DeadlineOf>>;
  using Calls = List<Call, &Call::by_stage>;

  Error inspect(Call& call) const;
  /// Like prepare_chunks(), for all that the call needs.
  Errc prepare(Call& call);
  void break_deadlock();
  [[nodiscard]] std::uint32_t credit_field(const Call& call) const;
  void send(Call& call);
  void send_with_chunks(Call& call);
  void land(Call& call);
  void take_reply(Call& call, Arrival& arrival);
  [[nodiscard]] bool has_run(const Call& call, wire::ErrorCode code) const;
  void conclude(Call& call);
  void give_up(Call& call, Errc why);
  [[nodiscard]] bool may_resend(const Call& call) const;
  void unplan(Call& call);
  void settle(Call& call);
  void finish(Call& call);
  void recycle(Call& call);

  Channel& channel_;
  Recycler<Call> calls_;
  Calls waiting_;
  Calls sent_;
  Calls revoking_;
  List<Call, &Call::by_finish> finished_;
  ByDeadline deadlines_;
  std::vector<ByXid::bucket_type> buckets_;
  ByXid in_flight_;
  std::size_t abandoned_ = 0;
  std::size_t load_ = 0;
  std::uint32_t wish_ = 1;
  std::uint32_t window_ = 1;
  bool short_of_credit_ = false;
  Call* probe_ = nullptr;
  Error obstacle_;
  wire::Header header_;
  Gather payload_;
};

}  // namespace rpcrdma::protocol
