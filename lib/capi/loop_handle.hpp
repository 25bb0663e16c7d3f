#pragma once

#include <list>
#include <memory>

#include "capi/device_source.hpp"
#include "loop/event_loop.hpp"
#include "platform/linux_platform.hpp"
#include "protocol/resources.hpp"
#include "stats/procedure_table.hpp"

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
  LoopHandle() { environment.registry = &stats::Registry::of_process(); }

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
  /// Null with stats=off. Throws std::bad_alloc.
  stats::ProcedureTable* procedures_for(const Options& options) {
    if (options.stats && !procedures_) {
      procedures_.reset(&environment.registry->take_table());
    }
    return options.stats ? procedures_.get() : nullptr;
  }

  loop::EventLoop events;
  DeviceSource devices{events};
  protocol::Environment environment;
  platform::LinuxPlatform platform;

 private:
  stats::ProcedureTable::Loan procedures_;
  List<OwnedHandle, &OwnedHandle::unwanted_> unwanted_;
  std::list<std::unique_ptr<OwnedHandle>> handles_;
};

}  // namespace rpcrdma::capi
