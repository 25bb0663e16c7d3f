// The ports from which the gateway connects to its server.
//
// A server's duplicate request cache knows a client by address and port, so a peer that comes back
// to resend needs the port that it had. Its own port is new each time, and it may have several
// connections. What tells them apart is their XIDs, which go on where they left off.
#pragma once

#include <rpcrdma/transport.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "base/types.hpp"
#include "tcp.hpp"

namespace rpcrdma::gateway {

/// Shared by all threads.
class SourcePorts : Immovable {
  struct Slot;

 public:
  /// A socket that has begun to connect from one of the ports.
  class Lease : Immovable {
   public:
    /// `first` is the first call of the connection from `peer`. Throws Failure.
    Lease(SourcePorts& ports, const Address& peer, const rpcrdma_request& first,
          const Address& server);
    ~Lease();

    [[nodiscard]] int socket() const { return socket_.get(); }
    void note(const rpcrdma_request& request);

   private:
    bool try_port(Slot& slot, const Address& server);

    SourcePorts& ports_;
    Slot* slot_ = nullptr;
    Descriptor socket_;
  };

  /// Throws Failure.
  explicit SourcePorts(bool reserved);

 private:
  using Host = std::array<std::uint8_t, 16>;

  struct Slot {
    std::uint16_t port = 0;
    Host host{};
    /// Of the lease that has it now, or -1.
    int socket = -1;
    Time freed_at;

    // The lease writes these without the lock.
    std::atomic<std::uint32_t> last_xid;
    std::atomic<std::uint8_t> next;
    std::array<std::atomic<std::uint32_t>, 256> fingerprints;
  };

  [[nodiscard]] std::size_t home_of(const Host& host) const;
  std::vector<Slot*> earlier_slots(const Host& host, const rpcrdma_request& first);
  Slot* other_slot(const Host& host, Time freed_before);

  std::uint16_t highest_;
  std::mutex mutex_;
  /// One for each port. A host takes the first empty one from its home on, and none is emptied.
  std::vector<std::unique_ptr<Slot>> slots_;
};

}  // namespace rpcrdma::gateway
