#pragma once

#include <boost/intrusive/set_hook.hpp>
#include <list>
#include <span>

#include "base/list.hpp"
#include "base/types.hpp"

namespace rpcrdma::loop {

class EventLoop;

/// Something that an event loop polls. While it is awake it is polled on every pass. While it
/// sleeps, only an edge on a descriptor, its timer, touch() or wake() has it polled.
///
/// It goes before its loop, and not while that is polling.
class Source : Immovable {
 public:
  explicit Source(EventLoop& loop);
  virtual ~Source();

  /// False if there was nothing to do.
  virtual bool poll(Time now) = 0;
  virtual void flush() {}
  /// After a poll() that had nothing to do: false if it cannot sleep yet.
  virtual bool arm() { return true; }
  /// `events` are epoll's.
  virtual void signalled(int /*descriptor*/, std::uint32_t /*events*/) {}
  /// Empty polls to allow before sleeping. Arming and waking cost about this many.
  [[nodiscard]] virtual unsigned polls_before_sleep() const { return 0; }

  /// Its user has given it something to do.
  void touch();
  /// Has it polled, from within the loop's poll() or flush(). Unlike touch(), this is no work.
  void rouse();
  /// Like touch(), from any thread.
  void wake() noexcept;
  /// Has it polled at `due`, or earlier if an earlier call asked for that.
  void schedule(Time due);
  /// Adds the descriptors that are not watched yet, edge-triggered. Throws Failure.
  void watch(std::span<const int> descriptors);
  /// The same for one that signals for as long as it is readable.
  void watch_level(int descriptor);
  /// After dup2() has put another file under a descriptor of watch(). Throws Failure.
  void watch_anew();
  /// Before they are closed: a forked child would keep them in the epoll set.
  void unwatch();
  void unwatch(int descriptor);

 protected:
  /// The peer hung up. epoll may have reported that with the last data, so no further edge comes.
  [[nodiscard]] bool has_hung_up() const { return hung_up_; }
  /// Whether, in this pass, it need not look for input that no edge has announced.
  [[nodiscard]] bool edges_suffice() const;
  /// A passive source's descriptors tell of rare events, which a busy loop may leave waiting for a
  /// millisecond. If it has urgent input, another source finds that and rouses it.
  void set_passive(bool is_passive);

 private:
  friend class EventLoop;

  struct Watch {
    Source* source;
    int descriptor;
  };

  void add_watch(int descriptor, std::uint32_t events);

  EventLoop& loop_;
  std::list<Watch> watches_;
  ListHook awake_;
  /// The loop's mutex guards this.
  ListHook woken_;
  boost::intrusive::set_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>
      timer_;
  Time due_ = never;
  unsigned empty_polls_ = 0;
  bool hung_up_ = false;
  /// What it adds to the loop's counts: 0 while it is passive.
  std::uint8_t weight_ = 1;
};

}  // namespace rpcrdma::loop
