// All that the transport layer needs of the world. Linux is one such world, and the simulation
// another.
#pragma once

#include "base/lookup.hpp"
#include "base/options.hpp"
#include "fabric/fabric.hpp"
#include "memory/wait_queue.hpp"

namespace rpcrdma::transport {

enum class Fabric : std::uint8_t { iwarp, verbs };

constexpr const char* name_of(Fabric fabric) {
  return fabric == Fabric::verbs ? "verbs" : "iwarp";
}

/// The two ends of a connection. Without a `local` one, the routing table picks it.
struct Ends {
  std::optional<Address> local;
  Address server;

  bool operator==(const Ends&) const = default;
};

class Platform {
 public:
  /// Waits for the name server. Throws Failure.
  virtual std::vector<Address> resolve(const std::string& host, std::uint16_t port) = 0;
  /// Does not wait.
  virtual Lookup look_up(const std::string& host, std::uint16_t port) = 0;
  /// Whether a connection between those ends would leave through an RDMA device.
  virtual bool is_on_device(const Ends& ends) = 0;
  /// Begins a connection. Throws Failure.
  virtual std::unique_ptr<fabric::Endpoint> dial(Fabric fabric, const Ends& ends,
                                                 const fabric::Config& config) = 0;
  /// Fills `bytes` so that no peer can guess them. Throws Failure.
  virtual void randomize(MutableBytes bytes) = 0;

 protected:
  ~Platform() = default;
};

/// Polls one connection whenever there is a reason to.
class Driver : public memory::Waker {
 public:
  /// Like wake(), on the connection's own thread.
  virtual void poll_soon() = 0;
  /// Polls on each edge of the endpoint's descriptors, until stop_watching(). Throws Failure.
  virtual void watch(const fabric::Endpoint& endpoint) = 0;
  virtual void stop_watching() = 0;

 protected:
  ~Driver() = default;
};

fabric::Config config_for(const Options& options);

}  // namespace rpcrdma::transport
