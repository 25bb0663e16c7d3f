// Registers memory with one connection's fabric, when it is first needed.
#pragma once

#include <map>

#include "base/counters.hpp"
#include "base/ranges.hpp"
#include "memory/budget.hpp"

namespace rpcrdma::memory {

/// Keeps some bytes registered: as part of an Area, or by themselves.
class Lease {
 public:
  /// Null on a fabric that needs no registration.
  [[nodiscard]] const fabric::Region* region() const {
    return area_ ? area_->region() : own_.region.get();
  }

 private:
  friend class Registrar;

  struct LetGo {
    void operator()(Area* area) const { area->let_go(); }
  };

  std::unique_ptr<Area, LetGo> area_;
  Registration own_;
};

/// The ranges that a user has announced as staying mapped.
using Announced = Ranges;

class Registrar : Immovable {
 public:
  Registrar(Budget& budget, const Announced& announced, Counters& counters)
      : budget_(budget), announced_(announced), counters_(counters) {}

  void attach(fabric::Endpoint& endpoint);
  /// No lease may be left.
  void detach();

  /// The announced range that holds `bytes`, if any.
  Area* announced_area(Bytes bytes);
  /// Unregisters the announced range that starts there; false if the device is using it.
  bool forget(std::uintptr_t announced);

  /// Whether that much more can be locked for good, and still leave half the limit for chunks.
  [[nodiscard]] bool can_spare(std::size_t size) const {
    return !registers_ || budget_.exempt || budget_.lasting + size <= budget_.limit / 2;
  }
  /// Registers `bytes` for the life of the connection.
  Errc register_lasting(MutableBytes bytes, Registration& out);
  /// `home`, if given, holds `bytes`. Remote access never goes through it.
  Errc lease(MutableBytes bytes, Area* home, fabric::Use use, Lease& out);

  /// Runs `attempt`, which takes leases on `size` bytes in all or none. If memory is short, this
  /// gives `try_later` while something is locked that will be unlocked, else Errc::locked_memory.
  template <typename Attempt>
  Errc within_budget(std::size_t size, Attempt attempt) {
    const Errc first = attempt();
    if (first != Errc::locked_memory) [[likely]] {
      return first;
    }
    const bool alone = shed();
    const Errc second = attempt();
    if (second != Errc::locked_memory) {
      return second;
    }
    const bool hopeless = (shed() && alone) || size + budget_.lasting > budget_.limit;
    return hopeless ? Errc::locked_memory : try_later;
  }
  static constexpr auto try_later = static_cast<Errc>(EAGAIN);

  /// Whether within_budget() failed over this very memory, so that a copy of it may do.
  static bool is_unregistrable(Errc why) {
    return why != Errc{} && why != Errc::locked_memory && why != try_later;
  }

  /// Explains why `size` bytes could not be registered.
  [[nodiscard]] Error failure(Errc code, std::size_t size) const;

 private:
  Errc add(MutableBytes bytes, fabric::Use use, std::atomic<std::size_t>& sum, Registration& out);
  /// Unregisters all that nobody uses; true if the process now locks nothing for calls.
  bool shed();

  Budget& budget_;
  const Announced& announced_;
  Counters& counters_;
  fabric::Endpoint* endpoint_ = nullptr;
  bool registers_ = false;
  std::map<std::uintptr_t, Area> areas_;
};

}  // namespace rpcrdma::memory
