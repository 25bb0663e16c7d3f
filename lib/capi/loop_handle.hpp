#pragma once

#include <list>
#include <memory>

#include "capi/device_source.hpp"
#include "loop/event_loop.hpp"
#include "platform/linux_platform.hpp"
#include "protocol/resources.hpp"

struct rpcrdma_loop {};

namespace rpcrdma::capi {

/// A connection or a listener, which its loop owns.
class OwnedHandle : Immovable {
 public:
  virtual ~OwnedHandle() = default;
  /// As memory::Registrar::forget().
  virtual bool forget_announced(std::uintptr_t /*address*/) { return true; }

 private:
  friend class LoopHandle;
  std::list<std::unique_ptr<OwnedHandle>>::iterator place_;
  ListHook unwanted_;
};

class LoopHandle : public rpcrdma_loop, Immovable {
 public:
  bool poll() {
    const bool again = events.poll();
    while (const OwnedHandle* handle = take_front(unwanted_)) {
      handles_.erase(handle->place_);
    }
    return again;
  }

  template <typename Handle>
  Handle& adopt(std::unique_ptr<Handle> handle) {
    Handle& adopted = *handle;
    adopted.place_ = handles_.insert(handles_.end(), std::move(handle));
    return adopted;
  }
  /// Frees the handle at the end of this poll().
  void free_later(OwnedHandle& handle) {
    if (!handle.unwanted_.is_linked()) {
      unwanted_.push_back(handle);
    }
  }
  bool forget_announced(std::uintptr_t address) {
    return std::ranges::all_of(
        handles_, [address](const auto& handle) { return handle->forget_announced(address); });
  }

  loop::EventLoop events;
  DeviceSource devices{events};
  protocol::Environment environment;
  platform::LinuxPlatform platform;

 private:
  List<OwnedHandle, &OwnedHandle::unwanted_> unwanted_;
  std::list<std::unique_ptr<OwnedHandle>> handles_;
};

}  // namespace rpcrdma::capi
