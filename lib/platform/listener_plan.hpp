// Decides which listeners serve an address, given the state of the network. It makes no system
// call.
#pragma once

#include "base/options.hpp"
#include "platform/network_state.hpp"

namespace rpcrdma::platform {

/// One address on one fabric.
struct ListenerSpec {
  bool verbs = false;
  /// Its port does not count.
  Address address;
  /// As in fabric::Config.
  bool dual_stack = false;
  /// As in LocalAddress. The connection manager ties a listener to the device and the interface
  /// that its address was on, so the listener has to be replaced when either changes.
  std::string device{};
  std::vector<unsigned> interfaces{};

  bool operator==(const ListenerSpec& other) const;
};

/// The listeners that should be open for `addresses`, those on verbs first. The built-in fabric
/// stays where it is among the `open` ones, because its clients may reconnect.
std::vector<ListenerSpec> plan_listeners(FabricChoice choice, std::span<const Address> addresses,
                                         const NetworkState& network,
                                         std::span<const ListenerSpec> open);

}  // namespace rpcrdma::platform
