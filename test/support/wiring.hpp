// Connects two ends over the fabric that RPCRDMA_TEST_FABRIC names:
//
//   sim         simulated, with windows and remote invalidation, like RoCE
//   sim-plain   simulated, with neither and with exposed sinks, like an iWARP adapter
//   iwarp       the built-in one, at RPCRDMA_TEST_HOST (127.0.0.1)
//   verbs       the device at RPCRDMA_TEST_HOST
#pragma once

#include <functional>

#include "fabric/verbs/verbs.hpp"
#include "sim/network.hpp"

namespace rpcrdma::test {

/// One end, which the wiring keeps going.
class Party : Immovable {
 public:
  virtual ~Party() = default;
  [[nodiscard]] virtual fabric::Config config() const = 0;
  virtual void attach(std::unique_ptr<fabric::Endpoint> endpoint) = 0;
  /// Null while it has none.
  virtual fabric::Endpoint* endpoint() = 0;
  [[nodiscard]] virtual bool is_up() const = 0;
  /// False if there was nothing to do.
  virtual bool step() = 0;
};

class Wiring {
 public:
  Wiring();
  /// Simulated, whatever the setting.
  explicit Wiring(const sim::Device& device);
  explicit Wiring(std::shared_ptr<sim::Network> shared) : network(std::move(shared)) {}

  /// Begins a connection; connect() also waits until it is up.
  void begin(Party& client, Party& server);
  void connect(Party& client, Party& server);

  /// Runs both ends. Throws if that gets nowhere.
  void until(const std::function<bool()>& condition);
  /// Until nothing more happens.
  void settle();

  /// Null on a real fabric.
  std::shared_ptr<sim::Network> network;

 private:
  bool step();

  std::string fabric_;
  /// Null unless the fabric is verbs.
  std::shared_ptr<fabric::verbs::LoopDevices> devices_;
  std::unique_ptr<fabric::Listener> listener_;
  std::array<Party*, 2> parties_{};
};

}  // namespace rpcrdma::test
