// The SVCXPRT that rpcrdma_svc_create() returns.
//
// One loop carries all connections, so no socket can tell the program which has a call. libtirpc's
// table gets three kinds of descriptor instead:
// - The listener's is readable when the loop is. Its turn registers new connections, and rings
//   those that have requests. It runs no routine, so a pool's main thread may serve it.
// - A connection's own is readable once it has been rung. Its turn runs that connection's calls.
// - The shared one is readable when the listener's is, and looks like one more connection. Its turn
//   runs the calls of any connection, which saves svc_run() the ringing and a second poll(). On
//   another thread than the listener's it only rings, as each connection may have a thread. It
//   also serves the connections whose own descriptors libtirpc cannot take.
#pragma once

#include <unordered_map>

#include "tirpc/listener.hpp"
#include "tirpc/request_queue.hpp"

namespace rpcrdma::tirpc {

/// Says which peers a listener takes. It is asked with the loop's lock held.
class Admission : Immovable {
 public:
  virtual ~Admission() = default;

  [[nodiscard]] virtual bool admits(const rpcrdma_info& connection) const = 0;
  /// False while it admits nobody.
  [[nodiscard]] virtual bool is_open() const = 0;
};

class ListenerXprt : Immovable {
 public:
  /// Registers with libtirpc; svc_destroy() deletes it. Throws Failure.
  ListenerXprt(const char* address, const char* options,
               std::shared_ptr<const Admission> admission = nullptr);
  ~ListenerXprt();

  /// Null for an SVCXPRT of another kind.
  static ListenerXprt* from(SVCXPRT* xprt);

  SVCXPRT* xprt() { return xprt_.get(); }
  Listener& listener() { return listener_; }

  // With a ListenersLock held, on any thread.
  /// Listens, or stops, as the Admission now says. The port is kept while there are connections,
  /// which go on being served. Throws Failure.
  void review_admission();
  [[nodiscard]] bool has_connections() const;

  // For RequestQueue. Each takes the loop's lock, and may free `queue`.
  void serve_connection(RequestQueue& queue);
  void destroy_connection(RequestQueue& queue);
  /// With the lock held, in a routine. The turn polls when the routine returns, so a reply need not
  /// make the loop's descriptor readable.
  void resume_loop();
  /// From any thread.
  void note_late_reply() { replies_late_ = true; }
  /// In a forked child. Throws Failure.
  void reply_by_parent(CallNumber call, rpc_msg& message) const;

 private:
  class Turn;
  using Queues = List<RequestQueue, &RequestQueue::hook>;

  /// One connection. It gets further queues only as listener_xprt_late.cpp says.
  struct Peer {
    std::vector<RequestQueue*> queues;
    /// The only one that has requests, or is in a routine.
    RequestQueue* current = nullptr;
    /// It is of another implementation, and has not waited for a reply.
    bool batches = false;
  };

  static const struct SVCXPRT::xp_ops operations;
  static const struct SVCXPRT::xp_ops2 controls;

  rpcrdma_handlers handlers();
  void serve_listener();
  void serve_shared();
  void unregister();
  void destroy();

  // With the loop's lock held.
  void on_connected(rpcrdma_connection* connection);
  void on_request(rpcrdma_request& request);
  void log_refusal(rpcrdma_connection* connection, std::string_view why) const;
  /// Throws Failure.
  RequestQueue& add_queue(Peer& peer, std::shared_ptr<SharedHandle> shared);
  void register_accepted();
  static void ring(RequestQueue& queue);
  /// Makes the listener's descriptor and the shared one readable for as long as they have work.
  void update_doorbell();
  /// update_doorbell() for a handler, which may run in the poll of a thread that makes a callback.
  void notify();
  void stop_if_unused();
  void wait_for_callbacks(SharedLoop::Lock& lock);

  // With the lock held; in listener_xprt_late.cpp.
  /// The routine has returned, and its caller still waits.
  void await_reply(RequestQueue& queue);
  /// Before the queue's next request is dispatched. False if that has gone to another queue.
  bool make_way(RequestQueue& queue);
  static void stop_awaiting(RequestQueue& queue,
                            ConnectionXprt::Caller caller = ConnectionXprt::Caller::may_wait);
  void set_timer(Time due);
  void end_overdue(Time now);
  void take_child_replies();
  void free_queue(RequestQueue& queue);

  // With the lock held. Each frees a queue whose connection has ended, unless the queue has users
  // or is registered.
  void dispatch(SharedLoop::Lock& lock, RequestQueue& queue);
  /// Arranges for the next thing that `queue` needs: a dispatch, or its end.
  void schedule(RequestQueue& queue);
  void hang_up(RequestQueue& queue);
  void forget(rpcrdma_connection* connection);

  Descriptor descriptor_;
  Descriptor shared_descriptor_;
  Doorbell doorbell_;
  Descriptor timer_;
  ChildReplies child_replies_;
  std::shared_ptr<SharedLoop> loop_;
  std::shared_ptr<const Admission> admission_;
  Listener listener_;
  Xprt xprt_;
  Xprt shared_xprt_;
  /// As SVCSET_CONNMAXREC has it: the largest call, or 0.
  int max_record_ = 0;
  /// The program has replied from outside a routine, or has tried to.
  std::atomic<bool> replies_late_ = false;

  // Guarded by the loop's lock.
  SharedLoop::Driver driver_;
  std::list<RequestQueue> queues_;
  /// The latest that are closed.
  std::list<RequestQueue> closed_;
  /// Those that have not ended.
  std::unordered_map<rpcrdma_connection*, Peer> connections_;
  /// The queues whose unanswered calls have an end, and the earliest of those.
  List<RequestQueue, &RequestQueue::timed_hook> timed_;
  Time due_ = never;
  std::uint64_t calls_dispatched_ = 0;
  /// forks_begun() at the first of them.
  unsigned forks_before_ = 0;
  /// A routine has left a reply for later, so a queue may not be free for its next request.
  bool has_awaited_ = false;
  /// Where the listener's descriptor was served last.
  std::thread::id listener_thread_;
  /// The queues that wait for register_accepted().
  Queues accepted_;
  /// The queues that can dispatch, and are not rung. Each runs one call, and goes to the back.
  Queues ready_;
  /// Counts requests and disconnects.
  std::uint64_t events_ = 0;
  /// How many turns are in progress, and how many of them are in a routine.
  unsigned turns_ = 0;
  unsigned routines_ = 0;
  /// What the last turn's last poll returned.
  bool wants_poll_ = false;
  /// The next poll looks for no new events.
  bool is_resumed_ = false;
  bool is_rung_ = false;
  bool shared_is_registered_ = false;
  bool shared_is_busy_ = false;
  /// The listener's last turn left its work to the shared descriptor, which has had no turn since.
  bool has_yielded_ = false;
  /// svc_destroy() has been called. The last turn to end carries it out.
  bool doomed_ = false;
};

}  // namespace rpcrdma::tirpc
