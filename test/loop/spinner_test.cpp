// The policy of spinning, on a made-up clock.
#include "loop/spinner.hpp"

#include "support/catch.hpp"

namespace rpcrdma::test {
namespace {

using namespace std::chrono_literals;

struct SpinningThread {
  explicit SpinningThread(std::optional<Duration> limit = std::nullopt) { spinner.allow(limit); }

  /// Polls every `step` until the work comes or the spinner says to sleep. True if it never slept.
  bool wait(Duration length, Duration step = 1us) {
    const Time end = now + length;
    for (; now < end && spinner.keep_spinning(now); now += step) {
      spun += step;
    }
    const bool slept = now < end;
    now = std::max(now, end);
    spinner.on_work(now);
    return !slept;
  }

  /// What part of a time in which `waits` is repeated goes into spinning.
  template <typename Waits>
  double share_of(Duration time, Waits waits) {
    spun = {};
    const Time start = now;
    while (now < start + time) {
      waits();
    }
    return std::chrono::duration<double>(spun) / (now - start);
  }

  loop::Spinner spinner;
  Time now{1h};
  Duration spun{};
};

}  // namespace

TEST_CASE("spinning goes on while it pays, through an occasional long wait") {
  SpinningThread thread;
  for (int burst = 0; burst < 100; ++burst) {
    for (int call = 0; call < 10; ++call) {
      REQUIRE(thread.wait(10us));
    }
    REQUIRE_FALSE(thread.wait(300us));
  }
}

TEST_CASE("spinning that does not pay all but stops, and comes back when it would") {
  SpinningThread thread;
  const auto on_one_core = [&thread] {
    // The peer can answer only once this thread sleeps, and then does so at once.
    for (; thread.spinner.keep_spinning(thread.now); thread.now += 1us) {
      thread.spun += 1us;
    }
    thread.spinner.on_work(thread.now += 20us);
  };
  SECTION("the peer shares the core") {
    CHECK(thread.share_of(1s, on_one_core) < 0.01);
  }
  SECTION("the waits are long") {
    CHECK(thread.share_of(1s, [&thread] { thread.wait(1ms); }) < 0.01);
  }
  SECTION("the thread is preempted whenever it spins") {
    CHECK(thread.share_of(10s, [&thread] { thread.wait(20us, 4ms); }) < 0.02);
  }
  thread.share_of(500ms, [&thread] { thread.wait(10us); });
  CHECK(thread.share_of(10ms, [&thread] { thread.wait(10us); }) == 1);

  // The next pause is short again.
  while (thread.spinner.spins(thread.now)) {
    on_one_core();
  }
  CHECK(thread.spinner.spins(thread.now + 1ms));
}

TEST_CASE("a wait spins once, for no longer than a limit that was given") {
  const Duration limit = GENERATE(0us, 50us, 1000us);
  SpinningThread thread(limit);
  for (int i = 0; i < 100; ++i) {
    thread.spinner.on_wake_up(1ms);
  }
  thread.wait(1s);
  CHECK(thread.spun == limit);

  while (thread.spinner.keep_spinning(thread.now += 1us)) {
  }
  CHECK_FALSE(thread.spinner.keep_spinning(thread.now + 1h));
}

TEST_CASE("the default limit follows what a wake-up costs, within bounds") {
  loop::Spinner spinner;
  spinner.allow(std::nullopt);
  const auto limit_after = [&spinner](Duration usual) {
    for (int i = 0; i < 100; ++i) {
      spinner.on_wake_up(i % 10 == 0 ? 10ms : usual);
    }
    return spinner.limit();
  };
  CHECK(limit_after(500ns) == 200us);
  const Duration slow = limit_after(10us);
  CHECK((slow > 1500us && slow < 3ms));
  CHECK(limit_after(1ms) == 5ms);
  CHECK(limit_after(500ns) == 200us);
}

}  // namespace rpcrdma::test
