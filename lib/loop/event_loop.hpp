// Polls sources, keeps their timers, and offers one descriptor to sleep on.
//
// It knows nothing of RDMA and owns no thread, so it fits inside whatever loop its user has.
#pragma once

#include <atomic>
#include <boost/intrusive/set.hpp>
#include <mutex>

#include "base/descriptor.hpp"
#include "loop/source.hpp"
#include "loop/spinner.hpp"

namespace rpcrdma::loop {

class EventLoop : Immovable {
 public:
  /// Throws Failure.
  EventLoop();

  // As in <rpcrdma/transport.h>.
  bool poll();
  void flush();
  /// Ends a sleep, so that the next touch() flushes nothing.
  void end_sleep();
  void wake() const;
  [[nodiscard]] int descriptor() const { return epoll_.get(); }

  void allow_spinning(Duration limit) { spinner_.allow(limit); }

 private:
  friend class Source;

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
      awake_count_ += source.weight_;
    }
  }
  void rouse_woken();
  void rest(Source& source);
  void interrupt_sleep(Source& source);
  void reschedule(Source& source, Time due);
  void add_to_set(int descriptor, std::uint32_t events, Source::Watch* watch);
  bool take_edges();
  void run_timers(Time now);
  bool poll_awake(Time now);
  bool prepare_to_sleep();

  Descriptor epoll_;
  Descriptor waker_;
  Descriptor timer_;
  Time timer_set_for_ = never;

  /// Neither count has the passive sources.
  std::size_t source_count_ = 0;
  List<Source, &Source::awake_> awake_;
  std::size_t awake_count_ = 0;
  Timers timers_;
  std::mutex woken_mutex_;
  List<Source, &Source::woken_> woken_;
  std::atomic<bool> has_woken_{false};

  Spinner spinner_;
  Time look_at_;
  /// The last poll() said that it need not be called again.
  bool asleep_ = true;
  bool touched_ = false;
  bool spins_on_sources_ = false;
};

inline void Source::touch() {
  loop_.touched_ = true;
  loop_.rouse(*this);
  if (loop_.asleep_) {
    loop_.interrupt_sleep(*this);
  }
}

inline void Source::rouse() {
  loop_.rouse(*this);
}

inline void Source::schedule(Time due) {
  if (due < due_) {
    loop_.reschedule(*this, due);
  }
}

inline bool Source::edges_suffice() const {
  return !loop_.spins_on_sources_ && !hung_up_;
}

}  // namespace rpcrdma::loop
