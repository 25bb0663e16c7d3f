// The calls of one handle, from the moment they are made until their caller releases them.
//
// The queue owns each call, and lends it to at most one Requester at a time. It keeps what does not
// depend on a connection: deadlines, the order of calls, and those that are finished.
#pragma once

#include "base/recycler.hpp"
#include "protocol/call.hpp"

namespace rpcrdma::protocol {

class CallQueue : Immovable {
 public:
  CallQueue(const Options& options, const binding::Catalog& catalog)
      : max_message_(options.max_message), catalog_(catalog) {}

  // For the caller.

  /// A call to fill in, and then to submit() or discard().
  Call& draft() { return calls_.get(); }
  void discard(Call& draft);
  /// The call will come out of take_finished() exactly once. The next step is to lend it to a
  /// Requester, or to put it in waiting(). If this throws Failure, it is still a draft.
  void submit(Call& call);
  void cancel(Call& call);
  void cancel_all();
  /// Gives up the calls whose deadline has come. True if there were any.
  bool expire(Time now);
  [[nodiscard]] Time next_deadline() const { return deadlines_.next(); }
  Call* take_finished() { return take_front(finished_); }
  [[nodiscard]] bool has_finished() const { return !finished_.empty(); }
  void release(Call& call);

  /// Calls that no connection has, oldest first.
  Calls& waiting() { return waiting_; }
  /// Why there is no connection, for the calls that time out meanwhile.
  void set_obstacle(const Error& why) { obstacle_ = why; }
  [[nodiscard]] std::size_t held() const { return calls_.in_use(); }
  [[nodiscard]] std::uint64_t timeouts() const { return timeouts_; }

  // For a Requester.

  /// Reads the call's header and arguments. Throws Failure.
  void inspect(Call& call) const;
  /// Calls that a requester has given back join the waiting ones.
  void take_back(Calls& calls);
  /// The caller gets the call's outcome.
  void complete(Call& call);
  /// The fabric and the peer have nothing more to do with the call.
  void settle(Call& call);
  /// Both at once, for calls that are not in flight.
  void fail(Call& call, const Error& why);
  void fail(Calls& calls, const Error& why);
  /// Ends a call that cannot be sent, with the `failure` that it has.
  void fail_unsent(Call& call);
  /// Before a connection's pools go.
  void drop_memory();

 private:
  void give_up(Call& call, Errc why);
  /// `missing` will not reach the server, so the in-order calls that wait behind it must not.
  void fail_in_order_after(std::uint64_t missing, const Error& why);
  void recycle(Call& call);

  std::size_t max_message_;
  const binding::Catalog& catalog_;
  Recycler<Call> calls_;
  Calls waiting_;
  /// Those with `in_order` that are not finished, oldest first.
  List<Call, &Call::by_order> in_order_;
  Fifo<Call, &Call::by_finish> finished_;
  Deadlines deadlines_;
  std::uint64_t last_sequence_ = 0;
  std::uint64_t timeouts_ = 0;
  Error obstacle_;
};

}  // namespace rpcrdma::protocol
