// Polls connections and listeners, keeps their timers, and offers one descriptor to sleep on.
//
// It never waits and owns no thread, so it fits inside whatever loop its user has already.
#pragma once

#include <boost/intrusive/set.hpp>
#include <span>

#include "base/descriptor.hpp"
#include "protocol/channel.hpp"
#include "runtime/source.hpp"
#include "runtime/spinner.hpp"

struct rpcrdma_loop {};

namespace rpcrdma::runtime {

class Loop : public rpcrdma_loop, Immovable {
 public:
  /// Has a source polled soon. Unlike all else here, it may be called from any thread.
  class Waker final : public memory::Waker, Immovable {
   public:
    Waker(Loop& loop, Source& source) : loop_(loop), source_(source) {}
    ~Waker();
    void wake() noexcept override;

   private:
    friend class Loop;

    Loop& loop_;
    Source& source_;
    ListHook hook_;
  };

  /// Throws Failure.
  Loop();

  // As in <rpcrdma/transport.h>.
  bool poll();
  void flush();
  void wake() const;
  [[nodiscard]] int descriptor() const { return epoll_.get(); }

  void adopt(std::unique_ptr<Source> source);
  /// Its user has given it something to do.
  void touch(Source& source) {
    touched_ = true;
    rouse(source);
    if (asleep_) {
      interrupt_sleep(source);
    }
  }
  /// Adds those that are not watched yet. Throws Failure.
  void watch(Source& source, std::span<const int> descriptors);
  /// Before they are closed: a forked child would keep them in our set.
  void unwatch(Source& source);
  /// Polls `source` at `due`, or earlier if an earlier call asked for that.
  void schedule(Source& source, Time due) {
    if (due < source.due_) {
      reschedule(source, due);
    }
  }

  /// Whether, in this pass, `source` need not look for input that no edge has announced.
  [[nodiscard]] bool edges_suffice_for(const Source& source) const {
    return !spins_on_sources_ && !source.hung_up_;
  }

  [[nodiscard]] static bool has_hung_up(const Source& source) { return source.hung_up_; }

  void allow_spinning(Duration limit) { spinner_.allow(limit); }
  protocol::Environment& environment() { return environment_; }
  [[nodiscard]] const std::list<std::unique_ptr<Source>>& sources() const { return sources_; }

 private:
  struct DueOf {
    using type = Time;
    Time operator()(const Source& source) const { return source.due_; }
  };
  using Timers = boost::intrusive::multiset<
      Source, boost::intrusive::member_hook<Source, decltype(Source::timer_), &Source::timer_>,
      boost::intrusive::constant_time_size<false>, boost::intrusive::key_of_value<DueOf>>;

  void rouse(Source& source) {
    if (!source.awake_.is_linked()) {
      awake_.push_back(source);
      ++awake_count_;
    }
  }
  void rest(Source& source);
  void interrupt_sleep(Source& source);
  void reschedule(Source& source, Time due);
  void add_to_set(int descriptor, std::uint32_t events, Source::Watch* watch);
  bool take_edges();
  void rouse_woken();
  void run_timers(Time now);
  bool poll_awake(Time now);
  bool prepare_to_sleep();

  Descriptor epoll_;
  Descriptor waker_;
  Descriptor timer_;
  Time timer_set_for_ = never;
  protocol::Environment environment_;
  std::mutex woken_mutex_;
  List<Waker, &Waker::hook_> woken_;
  std::atomic<bool> has_woken_{false};
  List<Source, &Source::awake_> awake_;
  std::size_t awake_count_ = 0;
  Timers timers_;
  std::list<std::unique_ptr<Source>> sources_;
  Spinner spinner_;
  Time look_at_;
  /// The last poll() said that it need not be called again.
  bool asleep_ = true;
  bool touched_ = false;
  bool spins_on_sources_ = false;
};

}  // namespace rpcrdma::runtime
