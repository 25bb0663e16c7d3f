#pragma once

#include "loop/event_loop.hpp"
#include "platform/linux_platform.hpp"

namespace rpcrdma::capi {

/// Polls a loop's RDMA devices for all of its connections, which are passive sources.
class DeviceSource final : public loop::Source, platform::LoopDevices::Driver {
 public:
  explicit DeviceSource(loop::EventLoop& loop) : loop::Source(loop) { set_passive(true); }

  /// Has `source` roused for each event of `endpoint`. False unless that is on a device.
  bool adopt(fabric::Endpoint& endpoint, loop::Source& source) {
    return devices_.adopt(endpoint, {.rouse = [&source] { source.rouse(); },
                                     .watch_anew = [&source] { source.watch_anew(); }});
  }

  bool poll(Time /*now*/) override { return devices_.poll(); }
  bool arm() override { return devices_.arm(); }
  void signalled(int descriptor, std::uint32_t /*events*/) override {
    devices_.signalled(descriptor);
  }
  /// Polling a device takes no system call, but arming it does.
  [[nodiscard]] unsigned polls_before_sleep() const override { return devices_.empty() ? 0 : 256; }

 private:
  void poll_soon() override { rouse(); }
  void start_watching(std::span<const int> descriptors) override {
    set_passive(false);
    watch(descriptors);
  }
  void stop_watching(std::span<const int> descriptors) override {
    set_passive(devices_.empty());
    for (const int descriptor : descriptors) {
      unwatch(descriptor);
    }
  }

  platform::LoopDevices devices_{*this};
};

}  // namespace rpcrdma::capi
