#pragma once

#include <list>

#include "base/ring.hpp"
#include "tirpc/connection_xprt.hpp"
#include "tirpc/socket_names.hpp"

namespace rpcrdma::tirpc {

class ListenerXprt;

/// What the program sees as a connection: an SVCXPRT, its descriptor, and the requests that have
/// yet to be dispatched. The ListenerXprt owns it, and the loop's lock guards it.
struct RequestQueue final : ConnectionXprt::Owner {
  /// Throws Failure.
  RequestQueue(ListenerXprt& its_listener, std::shared_ptr<SharedHandle> shared);
  ~RequestQueue() override;

  void on_short_reply() override;
  void on_late_reply() override;
  void reply_by_parent(rpc_msg& message) override;
  void on_readable() override;
  void on_destroy() override;

  /// Gives up the descriptor, and the place in libtirpc's table.
  void close();
  [[nodiscard]] SocketNames::Ends ends();

  [[nodiscard]] bool has_ended() const { return connection.shared()->connection == nullptr; }
  [[nodiscard]] bool is_ready() const { return !requests.empty() && !connection.is_busy(); }

  ListenerXprt& listener;
  ConnectionXprt connection;
  Ring<rpcrdma_request*> requests;
  /// The connection's xp_fd. Empty if libtirpc could not serve a descriptor with its number.
  std::optional<Doorbell> doorbell;
  std::optional<SocketNames> names;
  /// The call that was dispatched last.
  CallNumber call{};
  /// When that call is ended, if it is on the listener's `timed_`.
  Time ends_at;
  ListHook timed_hook;
  /// It is kept only because the program may still use the SVCXPRT.
  bool is_closed = false;
  bool is_rung = false;
  /// libtirpc's table has the doorbell.
  bool is_registered = false;
  /// The program has called svc_destroy().
  bool is_doomed = false;
  /// How many dispatches and calls of on_readable() are in progress. Each keeps the queue alive.
  unsigned users = 0;
  /// For the listener's `accepted_` or `ready_`.
  ListHook hook;
  std::list<RequestQueue>::iterator place;
};

/// Whether select() and every version of libtirpc can serve `descriptor`.
bool fits_libtirpc(int descriptor);

}  // namespace rpcrdma::tirpc
