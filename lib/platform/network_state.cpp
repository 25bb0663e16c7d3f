#include "platform/network_state.hpp"

#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <cstring>

#include "platform/network_monitor.hpp"

namespace rpcrdma::platform {
namespace {

/// Runs `action`. A Failure that will not pass by itself is kept in `obstacle`.
template <typename Action>
void note_obstacle(Error& obstacle, Action action) {
  try {
    action();
  } catch (const Failure& failure) {
    if (is_temporary(failure.error().code)) {
      throw;
    }
    obstacle = failure.error();
  }
}

/// Adds the host's addresses to `found`, or with specific `addresses` completes their entries.
/// False if netlink, which lists them, is forbidden.
bool list_addresses(std::span<const Address> addresses, const std::string& interface,
                    std::vector<LocalAddress>& found) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) {
    const Error why = system_error("cannot list the host's addresses");
    if (is_temporary(why.code)) {
      throw Failure(why);
    }
    return false;
  }
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, ::freeifaddrs);
  const unsigned only = interface.empty() ? 0 : ::if_nametoindex(interface.c_str());
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr ||
        std::ranges::count(addresses, each->ifa_addr->sa_family, &Address::family) == 0) {
      continue;
    }
    const Address address(each->ifa_addr);
    auto entry = std::ranges::find_if(
        found, [&](const LocalAddress& local) { return is_same_host(local.address, address); });
    if (entry == found.end() && !addresses.front().is_wildcard()) {
      continue;
    }
    const unsigned index = ::if_nametoindex(each->ifa_name);
    if (index == 0 && errno != ENODEV) {
      throw Failure(Errc{EAGAIN}, system_error("cannot look up a network interface").text);
    }
    if (entry == found.end()) {
      if (!interface.empty() && index != only) {
        continue;
      }
      entry = found.insert(entry, {address});
    }
    entry->interfaces.push_back(index);
    entry->is_link_up = entry->is_link_up || (each->ifa_flags & IFF_RUNNING) != 0;
  }
  return true;
}

}  // namespace

bool is_same_host(const Address& one, const Address& other) {
  return std::memcmp(one.with_port(0).get(), other.with_port(0).get(), one.size()) == 0;
}

NetworkState NetworkState::without_devices(std::span<const Address> addresses) {
  NetworkState state;
  for (const Address& address : addresses) {
    if (!address.is_wildcard()) {
      state.addresses.push_back({address});
    }
  }
  return state;
}

NetworkState NetworkScanner::scan(std::span<const Address> addresses,
                                  const std::string& interface) {
  NetworkState state = NetworkState::without_devices(addresses);
  std::erase_if(devices_, [](const auto& device) { return device.is_removed(); });
  note_obstacle(state.obstacle, [&] { state.has_devices = fabric::verbs::has_devices(); });
  if (!state.has_devices) {
    last_addresses_.clear();
    return state;
  }
  const bool is_listed = list_addresses(addresses, interface, state.addresses);
  for (LocalAddress& local : state.addresses) {
    local.is_link_up = local.is_link_up || !is_listed;
    note_obstacle(state.obstacle, [&] { find_device(local); });
    local.has_been_up =
        local.is_link_up || std::ranges::any_of(last_addresses_, [&](const LocalAddress& last) {
          return last.has_been_up && last.device == local.device &&
                 is_same_host(last.address, local.address);
        });
  }
  last_addresses_ = state.addresses;
  // Without a list of addresses, any device that is up may have one.
  for (const Address& address : addresses) {
    if (!is_listed && address.is_wildcard() && fabric::verbs::has_device_at(address)) {
      state.addresses.push_back(
          {.address = address, .is_link_up = true, .has_been_up = true, .device = "any device"});
    }
  }
  return state;
}

void NetworkScanner::find_device(LocalAddress& local) {
  auto device = fabric::verbs::OpenDevice::at(local.address);
  if (!device) {
    return;
  }
  local.device = device->name();
  local.is_on_iwarp_device = device->is_iwarp();
  if (std::ranges::count(devices_, *device) == 0) {
    devices_.push_back(std::move(*device));
  }
}

std::vector<int> NetworkScanner::descriptors() const {
  std::vector<int> all(devices_.size());
  std::ranges::transform(devices_, all.begin(), &fabric::verbs::OpenDevice::descriptor);
  return all;
}

}  // namespace rpcrdma::platform
