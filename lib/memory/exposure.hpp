// Remote access to a call's memory: exactly the chunk's bytes, in one direction, for one call
// (RFC 8166, section 8.1).
#pragma once

#include "memory/bounce.hpp"
#include "memory/send_queue.hpp"

namespace rpcrdma::memory {

enum class Access : bool { read, write };

struct Exposure {
  Run run;
  Access access = Access::read;
  Segment segment;
  /// Stands in for the caller's memory once its call has been given up.
  Block substitute;
  /// Without a window, the lease is a registration for remote access.
  Lease lease;
  std::unique_ptr<fabric::Window> window;
  /// The window is bound, and nobody has invalidated it yet.
  bool bound = false;
  /// We destroyed it while it was bound. A reply that invalidated it just before may yet be polled.
  bool withdrawn = false;

  /// As fabric::Window::bytes_moved().
  [[nodiscard]] std::size_t bytes_moved() const {
    return window ? window->bytes_moved() : SIZE_MAX;
  }
};

using Exposures = std::vector<Exposure>;

class Exposer {
 public:
  Exposer(Registrar& registrar, Bouncer& bouncer, SendQueue& sends, Counters& counters)
      : registrar_(registrar), bouncer_(bouncer), sends_(sends), counters_(counters) {}

  void attach(fabric::Endpoint& endpoint) { endpoint_ = &endpoint; }
  /// Every call has been through release().
  void detach();

  /// Adds a segment for each run of `payload`. The peer learns of none, so release() can undo it.
  Errc prepare(const Payload& payload, Access access, Exposures& out);
  /// Queues the binds, which a Send may follow at once. Returns the ticket for withdraw().
  SendQueue::Ticket open(Exposures& exposures);

  /// The peer has invalidated `handle`. False if that is no bound window of this call.
  bool invalidated(Exposures& exposures, Handle handle);
  /// Starts to end all access, after the reply. True if it has to wait for the send queue's last
  /// entry; release() finishes it either way.
  bool revoke(Exposures& exposures);
  /// Ends access to the caller's own memory at once, although the peer may still be at work. Where
  /// the fabric can, the peer goes on with pool memory, and notices nothing.
  /// False if that takes the end of the connection, since a bind may not have run yet.
  bool withdraw(Exposures& exposures, SendQueue::Ticket binds);
  void release(Exposures& exposures);

 private:
  bool move_to_pool(Exposure& exposure) noexcept;

  Registrar& registrar_;
  Bouncer& bouncer_;
  SendQueue& sends_;
  Counters& counters_;
  fabric::Endpoint* endpoint_ = nullptr;
  std::vector<std::unique_ptr<fabric::Window>> idle_windows_;
  /// Idle or not.
  std::size_t windows_made_ = 0;
};

}  // namespace rpcrdma::memory
