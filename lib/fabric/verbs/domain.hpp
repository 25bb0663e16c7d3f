#pragma once

#include <functional>

#include "fabric/verbs/objects.hpp"

namespace rpcrdma::fabric::verbs {

/// A connection manager id with an event channel of its own, and later the protection domain of
/// its connection alone: a key that is given to one peer means nothing to another. Regions share
/// it, since they may outlive the queue pair.
struct Domain : Immovable {
  /// With a new id; both throw Failure.
  Domain();
  /// With one that a listener was given.
  explicit Domain(CmId& accepted);
  ~Domain() { follow_credentials(); }

  /// False, with errno set, on failure. Throws Failure.
  [[nodiscard]] bool bind(const Address& address);
  /// Before the address is resolved, or before listening. Throws Failure.
  void set_traffic_class(std::optional<std::uint8_t> traffic_class) const;
  /// Before `id` is used on a later occasion than it was made. If it fails, so will that use.
  void follow_credentials() const noexcept;
  /// Null if none is waiting.
  [[nodiscard]] CmEvent next_event() const;
  /// Once `id` has a device: has its queue pair made on `context`, which is of that device.
  void use(std::shared_ptr<ibv_context> context);
  /// Whether the connection manager's messages cannot leave now. On iWARP, TCP keeps them.
  [[nodiscard]] bool waits_for_port() const;

  std::shared_ptr<ibv_context> own_context;
  EventChannel channel;
  CmId id;
  std::shared_ptr<DeviceFile> file;
  ProtectionDomain pd;
  /// Has the channel's descriptor watched anew. Throws Failure.
  std::function<void()> on_renewal;
  /// A forked child that only frees its copy must not take the id from its parent.
  pid_t owner = ::getpid();
  /// Until the device has refused a region for that.
  bool relaxes_ordering = true;
};

}  // namespace rpcrdma::fabric::verbs
