// Makes up for librdmacm, which opens each device once and takes it to stay open for good.
#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "base/descriptor.hpp"
#include "base/types.hpp"

namespace rpcrdma::fabric::verbs {

/// Shared by all who use a device. The last one to go must still have its id.
class DeviceFile : Immovable {
 public:
  /// For the context that librdmacm has given an id. Throws Failure.
  static std::shared_ptr<DeviceFile> of(ibv_context& context);

  /// A daemon closes all descriptors, and librdmacm would go on writing to their numbers. Gives it
  /// new ones. Throws Failure.
  static void reopen_closed();

  explicit DeviceFile(ibv_context& context);
  /// The removal of a device such as rxe waits until every process has closed it. If that has
  /// begun, this closes librdmacm's file behind its back.
  ~DeviceFile();

  /// Only if the kernel itself says so: libibverbs leaves a device out of its list for many
  /// reasons.
  [[nodiscard]] bool is_removed() const;

 private:
  ibv_context& theirs_;
  KnownFile commands_;
  KnownFile events_;
  std::uint64_t network_namespace_;
};

}  // namespace rpcrdma::fabric::verbs
