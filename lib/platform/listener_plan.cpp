#include "platform/listener_plan.hpp"

#include <algorithm>

namespace rpcrdma::platform {
namespace {

/// Every link that is up has such an address of IPv6, whether it is in use or not.
bool is_link_local(const Address& address) {
  const auto octets = address.octets();
  return octets[0] == 0xfe && (octets[1] & 0xc0) == 0x80;
}

ListenerSpec on_device(const LocalAddress& local) {
  return {true, local.address, false, local.device, local.interfaces};
}

std::vector<ListenerSpec> plan_specific(FabricChoice choice, const NetworkState& network,
                                        std::span<const ListenerSpec> open) {
  std::vector<ListenerSpec> plan;
  for (const LocalAddress& local : network.addresses) {
    if (!local.device.empty() || (choice == FabricChoice::verbs && local.address.is_loopback())) {
      plan.push_back(on_device(local));
    }
  }
  for (const LocalAddress& local : network.addresses) {
    const ListenerSpec built_in{false, local.address};
    // An iWARP device needs the TCP port for itself, and serves the same peers.
    if (choice != FabricChoice::verbs && !local.is_on_iwarp_device &&
        (choice == FabricChoice::all || local.device.empty() ||
         std::ranges::count(open, built_in) != 0)) {
      plan.push_back(built_in);
    }
  }
  return plan;
}

/// A link that goes down for a while changes no listener.
bool is_served_by_device(const LocalAddress& local) {
  return !local.device.empty() && local.has_been_up;
}

/// Beside the built-in fabric, verbs listens on each address and not on the wildcard. The kernel
/// would extend a wildcard to an iWARP device that is added later, fail on our TCP port, and then
/// withhold that device from every user of the connection manager.
std::vector<ListenerSpec> plan_both_fabrics(std::span<const Address> wildcards,
                                            const NetworkState& network) {
  const auto needs_tcp_port = [](const LocalAddress& local) {
    return local.is_on_iwarp_device && !is_link_local(local.address) && is_served_by_device(local);
  };
  const bool shares_tcp_port = std::ranges::any_of(network.addresses, needs_tcp_port);
  std::vector<ListenerSpec> plan;
  for (const LocalAddress& local : network.addresses) {
    if (is_served_by_device(local) && (shares_tcp_port || !local.is_on_iwarp_device)) {
      plan.push_back(on_device(local));
    }
  }
  if (!shares_tcp_port) {
    plan.push_back({false, wildcards.front(), wildcards.size() > 1});
    return plan;
  }
  for (const LocalAddress& local : network.addresses) {
    if (!needs_tcp_port(local) && !is_link_local(local.address)) {
      plan.push_back({false, local.address});
    }
  }
  return plan;
}

}  // namespace

bool ListenerSpec::operator==(const ListenerSpec& other) const {
  return verbs == other.verbs && is_same_host(address, other.address) && device == other.device &&
         interfaces == other.interfaces;
}

std::vector<ListenerSpec> plan_listeners(FabricChoice choice, std::span<const Address> addresses,
                                         const NetworkState& network,
                                         std::span<const ListenerSpec> open) {
  if (!addresses.front().is_wildcard()) {
    return plan_specific(choice, network, open);
  }
  const bool devices_suffice =
      choice == FabricChoice::automatic && std::ranges::all_of(open, &ListenerSpec::verbs) &&
      std::ranges::any_of(network.addresses, [](const LocalAddress& local) {
        return is_served_by_device(local) && !is_link_local(local.address);
      });
  if (choice != FabricChoice::verbs && !devices_suffice) {
    return plan_both_fabrics(addresses, network);
  }
  // The kernel extends these to every device and address that comes later.
  std::vector<ListenerSpec> plan;
  for (const Address& wildcard : addresses) {
    plan.push_back({true, wildcard});
  }
  return plan;
}

}  // namespace rpcrdma::platform
