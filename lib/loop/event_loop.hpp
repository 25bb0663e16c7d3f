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
  void resume() {
    asleep_ = false;
    is_resumed_ = true;
    review_soon();
  }
  void wait(Time until);
  /// Ends a sleep, so that the next touch() flushes nothing.
  void end_sleep();
  void wake() const;
  [[nodiscard]] int descriptor() const { return epoll_.get(); }

  /// In place of poll(), for a thread that runs only this loop: one pass, after a sleep if no
  /// source is awake. It takes one system call, and does not spin.
  void wait_and_poll();

  /// As Spinner::allow().
  void allow_spinning(std::optional<Duration> limit) { spinner_.allow(limit); }
  /// For input that a thread of the kernel has to produce, perhaps on this very processor.
  void yield_while_spinning() { yields_ = true; }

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
      if (source.weight_ != 0) {
        ++awake_count_;
        review_soon();
      }
    }
  }
  void rouse_woken();
  void rest(Source& source);
  void interrupt_sleep(Source& source);
  void reschedule(Source& source, Time due);
  void add_to_set(int descriptor, std::uint32_t events, Source::Watch* watch);
  /// Returns how many there were.
  int take_edges(int timeout_ms = 0);
  [[nodiscard]] Time next_due() const;
  [[nodiscard]] bool asks_all_sources() const;
  void run_timers(Time now);
  void look(Time now, bool is_sample);
  void review_soon() { review_at_ = {}; }
  void review(Time now);
  void poll_awake(Time now);
  void on_empty_poll(Source& source);
  bool spin_or_sleep(Time now);
  void set_timer(Time due);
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
  /// Until then, a pass only polls the sources that are awake.
  Time review_at_;
  /// The last pass that took the edges, and how many it found.
  Time looked_at_;
  int edges_taken_ = 0;
  /// The last poll() said that it need not be called again.
  bool asleep_ = true;
  /// The next pass need not look for edges.
  bool is_resumed_ = false;
  /// Since the last pass ended, a source has worked or has been touched.
  bool has_worked_ = false;
  bool spins_on_sources_ = false;
  bool yields_ = false;
};

inline void Source::touch() {
  loop_.has_worked_ = true;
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
