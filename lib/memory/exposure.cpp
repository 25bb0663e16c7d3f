#include "memory/exposure.hpp"

#include <algorithm>

namespace rpcrdma::memory {

using fabric::Opcode;
using fabric::Use;

void Exposer::detach() {
  idle_windows_.clear();
  windows_made_ = 0;
  endpoint_ = nullptr;
}

Errc Exposer::prepare(const Payload& payload, Access access, Exposures& out) {
  const bool windows = endpoint_->properties().windows;
  const Use remote = access == Access::read ? Use::remote_read : Use::remote_write;
  for (const Run& run : payload.runs) {
    Exposure& exposure = out.emplace_back();
    exposure.run = run;
    exposure.access = access;
    if (const Errc why = registrar_.lease(run.bytes, bouncer_.home_of(run),
                                          windows ? Use::general : remote, exposure.lease);
        why != Errc{}) {
      return why;
    }
    if (!windows) {
      exposure.segment = exposure.lease.region()->segment();
      continue;
    }
    if (idle_windows_.empty()) {
      idle_windows_.reserve(std::bit_ceil(++windows_made_));  // so that release() cannot fail
      exposure.window = endpoint_->create_window();
      if (!exposure.window) {
        --windows_made_;
        return Errc::locked_memory;  // also passes when other calls end
      }
    } else {
      exposure.window = std::move(idle_windows_.back());
      idle_windows_.pop_back();
    }
    exposure.segment = exposure.window->prepare(run.bytes);
  }
  return {};
}

SendQueue::Ticket Exposer::open(Exposures& exposures) {
  SendQueue::Ticket callers{};
  for (Exposure& each : exposures) {
    if (each.window) {
      sends_.push(
          {.opcode = each.access == Access::read ? Opcode::bind_for_read : Opcode::bind_for_write,
           .notify = each.run.block == nullptr,  // for withdraw()
           .handle = each.segment.handle,
           .local = each.run.bytes,
           .region = each.lease.region(),
           .window = each.window.get()});
      each.bound = true;
      callers = each.run.block == nullptr ? sends_.last() : callers;
    }
  }
  return callers;
}

bool Exposer::invalidated(Exposures& exposures, Handle handle) {
  for (Exposure& each : exposures) {
    if ((each.bound || each.withdrawn) && each.segment.handle == handle) {
      each.bound = false;
      ++counters_.remote_invalidations;
      return true;
    }
  }
  return false;
}

[[gnu::noinline]] bool Exposer::revoke(Exposures& exposures) {
  bool queued = false;
  for (Exposure& each : exposures) {
    if (!each.bound) {
      continue;
    }
    ++counters_.local_invalidations;
    each.bound = false;
    if (!each.window->invalidate_now()) {
      sends_.push({.opcode = Opcode::invalidate,
                   .notify = true,
                   .handle = each.segment.handle,
                   .window = each.window.get()});
      queued = true;
    }
  }
  return queued;
}

bool Exposer::move_to_pool(Exposure& exposure) noexcept {
  try {
    exposure.substitute = bouncer_.pool().get(exposure.run.bytes.size());
  } catch (const std::bad_alloc&) {
    return false;
  }
  const MutableBytes bytes = exposure.substitute->bytes().first(exposure.run.bytes.size());
  if (exposure.access == Access::read) {
    copy(exposure.run.bytes, bytes);
  }
  exposure.window->move_to(bytes);
  exposure.run = {bytes, exposure.substitute.get()};
  return true;
}

bool Exposer::withdraw(Exposures& exposures, SendQueue::Ticket binds) {
  for (Exposure& each : exposures) {
    if (each.run.block != nullptr) {
      continue;
    }
    if (each.bound && endpoint_->properties().moves_windows && sends_.is_posted(binds) &&
        move_to_pool(each)) {
      continue;
    }
    if (each.window && !each.window->invalidate_now() && !sends_.done(binds)) {
      return false;
    }
    // A local invalidation could cross the peer's, so the window itself goes.
    windows_made_ -= each.window ? 1 : 0;
    each.window.reset();
    each.lease = {};
    each.withdrawn = std::exchange(each.bound, false);
  }
  return true;
}

[[gnu::noinline]] void Exposer::release(Exposures& exposures) {
  for (Exposure& each : exposures) {
    if (each.window && !each.bound) {
      idle_windows_.push_back(std::move(each.window));
    }
  }
  exposures.clear();
}

}  // namespace rpcrdma::memory
