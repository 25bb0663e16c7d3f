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
  Registrar(Role role, Budget& budget, const Announced& announced, Counters& counters)
      : waiter(budget.lock_queues[raw(role)]),
        role_(role),
        budget_(budget),
        announced_(announced),
        counters_(counters) {}

  [[nodiscard]] Role role() const { return role_; }
  void attach(fabric::Endpoint& endpoint);
  /// No lease may be left.
  void detach();

  /// The announced range that holds `bytes`, if any.
  Area* announced_area(Bytes bytes);
  /// Unregisters the announced range that starts there; false if the device is using it.
  bool forget(std::uintptr_t announced);

  /// Whether that much more can be locked for good, and still leave half the limit for chunks.
  [[nodiscard]] bool can_spare(std::size_t size) const {
    return !registers_ || budget_.exempt ||
           budget_.lasting + budget_.uncounted + size <= budget_.limit / 2;
  }
  /// Why a server cannot give a new connection that much, if it cannot. The first one is exempt.
  [[nodiscard]] Error refuse_connection(std::size_t size) const;
  /// Registers `bytes` for the life of the connection.
  Errc register_lasting(MutableBytes bytes, Registration& out);
  /// `home`, if given, holds `bytes`. Remote access never goes through it.
  Errc lease(MutableBytes bytes, Area* home, fabric::Use use, Lease& out);

  /// Runs `attempt`, which takes leases on the `size` bytes of a call's chunks in all or none. If
  /// memory is short, this gives `try_later` while something is locked that will be unlocked, else
  /// Errc::locked_memory.
  template <typename Attempt>
  Errc within_budget(std::size_t size, Attempt attempt) {
    const Errc why = lets_others_go_first(size) ? try_later : shedding(size, attempt);
    if (why == try_later) {
      waiter.note_shortage(size);
    } else if (registers_) {
      on_locked(why == Errc{} ? size : 0);
    }
    return why;
  }
  /// The next within_budget() does not wait for its turn.
  void allow_overtaking() { may_overtake_ = true; }
  /// Leases have ended before their call's claim does.
  void on_unlocked() { budget_.wake_waiters(); }
  static constexpr auto try_later = static_cast<Errc>(EAGAIN);

  /// Whether within_budget() failed over this very memory, so that a copy of it may do.
  static bool is_unregistrable(Errc why) {
    return why != Errc{} && why != Errc::locked_memory && why != try_later;
  }

  /// Explains why `size` bytes could not be registered.
  [[nodiscard]] Error failure(Errc code, std::size_t size) const;

  WaitQueue::Waiter waiter;

 private:
  template <typename Attempt>
  Errc shedding(std::size_t size, Attempt attempt) {
    const Errc first = attempt();
    if (first != Errc::locked_memory) [[likely]] {
      return first;
    }
    const bool alone = shed();
    const Errc second = attempt();
    if (second != Errc::locked_memory) {
      return second;
    }
    return (shed() && alone) || can_never_fit(size) ? Errc::locked_memory : try_later;
  }
  [[nodiscard]] bool can_never_fit(std::size_t size) const {
    return size + budget_.lasting > budget_.limit;
  }
  /// A server locks memory only while bytes move, so its connections can take turns. A client's
  /// calls keep it for as long as they run, and one of them may depend on a later one.
  bool lets_others_go_first(std::size_t size) {
    return registers_ && role_ == Role::server && !std::exchange(may_overtake_, false) &&
           waiter.earmarked() != 0 && !can_never_fit(size);
  }
  void on_locked(std::size_t size);
  Errc add(MutableBytes bytes, fabric::Use use, std::atomic<std::size_t>& sum, Registration& out);
  /// Unregisters all that nobody uses; true if the process now locks nothing for calls.
  bool shed();

  Role role_;
  Budget& budget_;
  const Announced& announced_;
  Counters& counters_;
  fabric::Endpoint* endpoint_ = nullptr;
  bool registers_ = false;
  bool may_overtake_ = false;
  std::map<std::uintptr_t, Area> areas_;
};

}  // namespace rpcrdma::memory
