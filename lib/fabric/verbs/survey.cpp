#include "fabric/verbs/survey.hpp"

#include <ifaddrs.h>

#include <algorithm>
#include <filesystem>

#include "fabric/verbs/objects.hpp"
#include "fabric/verbs/trials.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

/// Only binding tells which device has an address: VLANs, bonds and IPoIB all stand in between.
void find_addresses(rdma_event_channel& channel, std::span<Device> devices) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) {
    return;
  }
  const std::unique_ptr<ifaddrs, Destroy<freeifaddrs>> owner(first);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    sockaddr* address = each->ifa_addr;
    rdma_cm_id* created = nullptr;
    if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6) ||
        ::rdma_create_id(&channel, &created, nullptr, RDMA_PS_TCP) != 0) {
      continue;
    }
    const CmId id(created);
    if (::rdma_bind_addr(id.get(), address) != 0 || id->verbs == nullptr) {
      continue;
    }
    const std::string name = ::ibv_get_device_name(id->verbs->device);
    if (const auto device = std::ranges::find(devices, name, &Device::name);
        device != devices.end()) {
      device->addresses.emplace_back(address);
      device->windows = has_working_windows(*id->verbs, *id);
    }
  }
}

Device examine(ibv_device& raw_device) {
  Device device;
  device.name = ::ibv_get_device_name(&raw_device);
  const DeviceContext context(::ibv_open_device(&raw_device));
  ibv_device_attr attributes{};
  if (!context || ::ibv_query_device(context.get(), &attributes) != 0) {
    device.obstacle = "it cannot be opened; check the permissions in /dev/infiniband";
    return device;
  }
  device.obstacle = "no port is active; check the link, and on InfiniBand the subnet manager";
  for (unsigned number = attributes.phys_port_cnt; number != 0; --number) {
    ibv_port_attr port{};
    ibv_query_port(context.get(), static_cast<std::uint8_t>(number), &port);
    if (port.state == IBV_PORT_ACTIVE || device.network.empty()) {
      device.network = port.link_layer == IBV_LINK_LAYER_ETHERNET ? "RoCE" : "InfiniBand";
    }
    if (port.state == IBV_PORT_ACTIVE) {
      device.obstacle.clear();
    }
  }
  if (raw_device.transport_type == IBV_TRANSPORT_IWARP) {
    device.network = "iWARP";
  }
  device.has_reliable_connections = has_reliable_connections(raw_device);
  if (!device.has_reliable_connections) {
    device.obstacle = no_reliable_connections(device.name).text;
  }
  return device;
}

}  // namespace

std::vector<Device> survey() {
  std::vector<Device> devices;
  int count = 0;
  const DeviceList list(::ibv_get_device_list(&count));
  const EventChannel channel(count > 0 ? ::rdma_create_event_channel() : nullptr);
  for (ibv_device* each : std::span(list.get(), list ? static_cast<std::size_t>(count) : 0)) {
    devices.push_back(examine(*each));
  }
  if (channel) {
    find_addresses(*channel, devices);
  }
  for (Device& device : devices) {
    if (device.obstacle.empty() && device.addresses.empty()) {
      device.obstacle = channel ? "it has no IP address; give its network interface one"
                                : "there is no connection manager; run `modprobe rdma_ucm`";
    }
  }
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator("/sys/class/infiniband", absent)) {
    if (const std::string name = entry.path().filename();
        std::ranges::find(devices, name, &Device::name) == devices.end()) {
      Device& device = devices.emplace_back();
      device.name = name;
      device.obstacle =
          "libibverbs does not see it; install its provider (ibverbs-providers), and check that "
          "/dev/infiniband has it";
    }
  }
  std::ranges::sort(devices, {}, &Device::name);
  return devices;
}

}  // namespace rpcrdma::fabric::verbs
