#pragma once

#include <list>

#include "base/ring.hpp"
#include "tirpc/connection_xprt.hpp"

namespace rpcrdma::tirpc {

class ListenerXprt;

/// An accepted connection: its SVCXPRT, its descriptor, and the requests that have yet to be
/// dispatched. The ListenerXprt owns it, and the loop's lock guards it.
struct RequestQueue final : ConnectionXprt::Owner {
  /// Throws Failure.
  RequestQueue(ListenerXprt& its_listener, std::shared_ptr<SharedHandle> shared);
  ~RequestQueue() override;

  void on_short_reply() override;
  void on_readable() override;
  void on_destroy() override;

  [[nodiscard]] bool has_ended() const { return connection.shared()->connection == nullptr; }
  [[nodiscard]] bool is_ready() const { return !requests.empty() && !connection.is_busy(); }

  ListenerXprt& listener;
  ConnectionXprt connection;
  Ring<rpcrdma_request*> requests;
  /// The connection's xp_fd. Empty if libtirpc could not serve a descriptor with its number.
  std::optional<Doorbell> doorbell;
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
