// Looks for RDMA devices. rdma-core reports "no device" for nearly every failure, so the causes are
// told apart here.
#include <dirent.h>
#include <fmt/format.h>

#include <algorithm>

#include "base/descriptor.hpp"
#include "fabric/verbs/event_channel.hpp"
#include "fabric/verbs/queues.hpp"
#include "fabric/verbs/trials.hpp"
#include "fabric/verbs/verbs.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

bool is_shortage(int error) {
  return error == EMFILE || error == ENFILE || error == ENOMEM;
}

/// Short of descriptors, libibverbs leaves devices out of its list, and never again tries a
/// provider that it failed to load.
void require_spare_descriptors() {
  std::array<Descriptor, 8> spare;
  for (Descriptor& each : spare) {
    each = Descriptor(::open("/", O_PATH | O_CLOEXEC));
    if (!each && is_shortage(errno)) {
      throw Failure(system_error("cannot open the RDMA devices"));
    }
  }
}

bool exists(const char* path) {
  return ::access(path, F_OK) == 0;
}

/// The name of one device that the kernel has, or empty.
std::string device_in_sysfs() {
  const std::unique_ptr<DIR, Destroy<closedir>> directory(::opendir("/sys/class/infiniband"));
  if (!directory && is_shortage(errno)) {
    throw Failure(system_error("cannot list the RDMA devices"));
  }
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has this stream
  while (const dirent* entry = directory ? ::readdir(directory.get()) : nullptr) {
    if (entry->d_name[0] != '.') {
      return entry->d_name;
    }
  }
  return {};
}

[[noreturn]] void refuse_device(std::string_view which, std::string_view why) {
  throw Failure(Errc::no_device,
                fmt::format("this process cannot use the RDMA device {}: {}; it needs the files in "
                            "/dev/infiniband, the module rdma_ucm and the device's provider "
                            "(ibverbs-providers)",
                            which, why));
}

/// In a chroot no device can be opened for a trial.
bool can_connect(ibv_device* device) {
  return is_confined() || has_reliable_connections(*device);
}

bool is_up(ibv_device* device) {
  const DeviceContext context(without_fork<ibv_open_device>(device));
  if (!context && is_shortage(errno)) {
    throw Failure(system_error("cannot open an RDMA device"));
  }
  ibv_device_attr attributes{};
  if (!context || ::ibv_query_device(context.get(), &attributes) != 0) {
    return false;
  }
  for (unsigned number = 1; number <= attributes.phys_port_cnt; ++number) {
    ibv_port_attr port{};
    if (ibv_query_port(context.get(), static_cast<std::uint8_t>(number), &port) == 0 &&
        port.state == IBV_PORT_ACTIVE) {
      return true;
    }
  }
  return false;
}

template <typename Condition>
bool any_device(Condition holds) {
  int count = 0;
  const DeviceList devices(without_fork<ibv_get_device_list>(&count));
  if (!devices && is_shortage(errno)) {
    throw Failure(system_error("cannot list the RDMA devices"));
  }
  return devices &&
         std::ranges::any_of(std::span(devices.get(), static_cast<std::size_t>(count)), holds);
}

/// Only binding tells which device has an address: VLANs, bonds and IPoIB all stand in between.
bool bind_to_device(Domain& domain, const Address& local) {
  if (domain.bind(local.with_port(0))) {
    const ibv_context* found = domain.id->verbs;
    if (found != nullptr && !can_connect(found->device)) {
      throw Failure(no_reliable_connections(::ibv_get_device_name(found->device)));
    }
    return found != nullptr;
  }
  const int error = errno;
  // With a port, the kernel has found a device, and librdmacm has failed to open it.
  if (error == ENODEV && ::rdma_get_src_port(domain.id.get()) != 0) {
    require_spare_descriptors();
    refuse_device("that has " + local.host(), "libibverbs cannot open it");
  }
  if (error != ENODEV && error != EADDRNOTAVAIL && error != EAFNOSUPPORT && error != EINVAL) {
    throw Failure(system_error("cannot find the RDMA device of " + local.host(), error));
  }
  return false;
}

}  // namespace

bool has_devices() {
  if (is_confined()) {
    const Domain domain;
    return true;
  }
  if (!exists("/sys/class/infiniband") && errno == ENOENT && exists("/sys/class")) {
    return false;  // the kernel has not even loaded ib_core
  }
  const std::string known = device_in_sysfs();
  if (!known.empty()) {
    require_spare_descriptors();
    // librdmacm would wait five seconds for the file. If rdma_ucm is not loaded, it loads that.
    if (exists("/sys/class/misc/rdma_cm") &&
        !Descriptor(::open("/dev/infiniband/rdma_cm", O_RDWR | O_CLOEXEC)) && !is_shortage(errno)) {
      refuse_device(known, system_error("cannot open /dev/infiniband/rdma_cm").text);
    }
  }
  std::string seen;
  if (!any_device(
          [&seen](ibv_device* first) { return !(seen = ::ibv_get_device_name(first)).empty(); })) {
    if (!known.empty()) {
      refuse_device(known, "libibverbs does not see it");
    }
    return false;
  }
  if (!any_device(can_connect)) {
    throw Failure(no_reliable_connections(seen));
  }
  try {
    const Domain domain;
  } catch (const Failure& failure) {
    if (is_shortage(raw(failure.error().code))) {
      throw;
    }
    refuse_device(known.empty() ? "of this host" : known, "there is no connection manager");
  }
  return true;
}

bool has_device_at(const Address& local) {
  try {
    if (local.is_loopback() || !has_devices()) {
      return false;
    }
    if (local.is_wildcard()) {
      return any_device([](ibv_device* each) { return is_up(each) && can_connect(each); });
    }
    Domain domain;
    return bind_to_device(domain, local);
  } catch (const Failure& failure) {
    if (failure.error().code != Errc::no_device) {
      throw;
    }
    return false;
  }
}

std::optional<OpenDevice> OpenDevice::at(const Address& local) {
  auto domain = std::make_shared<Domain>();
  if (!bind_to_device(*domain, local)) {
    return std::nullopt;
  }
  return OpenDevice(std::move(domain));
}

std::string OpenDevice::name() const {
  return ::ibv_get_device_name(domain_->id->verbs->device);
}

bool OpenDevice::is_iwarp() const {
  return domain_->id->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
}

int OpenDevice::descriptor() const {
  return domain_->channel->fd;
}

bool OpenDevice::is_removed() const {
  require_spare_descriptors();
  return domain_->file->is_removed();
}

bool OpenDevice::operator==(const OpenDevice& other) const {
  return domain_->id->verbs == other.domain_->id->verbs;
}

bool can_lock_connection(const Config& config, MutableBytes pools) {
  return any_device([&](ibv_device* device) {
    return can_connect(device) && can_lock_connection(*device, config.receive_depth, pools);
  });
}

}  // namespace rpcrdma::fabric::verbs
