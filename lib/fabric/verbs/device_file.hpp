// Makes up for librdmacm, which opens each device once and keeps it open for good.
#pragma once

#include <infiniband/verbs.h>

#include <memory>

namespace rpcrdma::fabric::verbs {

/// Shared by all who use a device. The last one to go must still have its id.
class DeviceFile {
 public:
  /// For the context that librdmacm has given an id.
  static std::shared_ptr<DeviceFile> of(ibv_context& context);

  explicit DeviceFile(ibv_context& context) : theirs_(context) {}
  DeviceFile(const DeviceFile&) = delete;
  DeviceFile(DeviceFile&&) = delete;
  DeviceFile& operator=(const DeviceFile&) = delete;
  DeviceFile& operator=(DeviceFile&&) = delete;
  /// The removal of a device such as rxe waits until every process has closed it. If that has
  /// begun, this closes librdmacm's file behind its back.
  ~DeviceFile();

 private:
  ibv_context& theirs_;
};

}  // namespace rpcrdma::fabric::verbs
