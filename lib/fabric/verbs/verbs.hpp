// The verbs fabric: InfiniBand, RoCE and iWARP devices, through libibverbs and librdmacm.
#pragma once

#include "fabric/fabric.hpp"

namespace rpcrdma::fabric::verbs {

struct Domain;

/// Whether the host has an RDMA device. Throws Failure: with Errc::no_device if it has one that
/// this process cannot use, and with another code if a call failed and the answer is unknown.
bool has_devices();

/// Whether `local` is an address of an RDMA device that this process can use; for a wildcard,
/// whether any such device is up. Throws Failure if a call failed and the answer is unknown.
bool has_device_at(const Address& local);

/// A device that librdmacm has opened, and would never close. The removal of rxe or siw waits for
/// that, so keep this until is_removed(): destroying it then closes the device.
class OpenDevice {
 public:
  /// The device that has the address `local`, if any. Throws Failure, as has_devices() does.
  static std::optional<OpenDevice> at(const Address& local);

  [[nodiscard]] std::string name() const;
  [[nodiscard]] bool is_iwarp() const;
  /// Has an edge when the removal begins.
  [[nodiscard]] int descriptor() const;
  /// Throws Failure if a call failed.
  [[nodiscard]] bool is_removed() const;
  bool operator==(const OpenDevice& other) const;

 private:
  explicit OpenDevice(std::shared_ptr<Domain> domain) : domain_(std::move(domain)) {}

  std::shared_ptr<Domain> domain_;
};

/// Whether RLIMIT_MEMLOCK has room for one connection with these pools, on some device. Adapters
/// lock their queues too, and only trying tells how much.
bool can_lock_connection(const Config& config, MutableBytes pools);

/// Both throw Failure.
std::unique_ptr<Endpoint> dial(const Address& server, const std::optional<Address>& source,
                               const Config& config);
std::unique_ptr<Listener> listen(const Address& address, const Config& config);

}  // namespace rpcrdma::fabric::verbs
