// Not part of the API.
#pragma once

#include <rpcrdma/transport.h>

#include <algorithm>
#include <boost/asio/execution_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <chrono>
#include <mutex>
#include <optional>
#include <rpcrdma/detail/mutex.hpp>
#include <rpcrdma/detail/operation.hpp>
#include <rpcrdma/detail/reserve.hpp>
#include <string>
#include <vector>

namespace rpcrdma::detail {

/// what() is the library's text alone, which says all that the code's message would.
class Exception : public std::system_error {
 public:
  explicit Exception(const rpcrdma_error& error)
      : std::system_error(to_error_code(error.code)), text_(std::data(error.text)) {}

  [[nodiscard]] const char* what() const noexcept override { return text_.what(); }

 private:
  std::runtime_error text_;
};

inline const rpcrdma_ops& table() {
  const rpcrdma_ops* ops = rpcrdma_transport(2);
  if (ops == nullptr) {
    throw Exception({-ENOTSUP, "librpcrdma is older than the headers of this program; update it"});
  }
  return *ops;
}

[[noreturn, gnu::cold]] inline void throw_empty() {
  throw Exception({-EINVAL, "the object is empty, or has been moved from"});
}

/// Returns the state of a public object, and throws if that object is empty.
template <typename State>
const std::shared_ptr<State>& require(const std::shared_ptr<State>& state) {
  if (!state) {
    throw_empty();
  }
  return state;  // NOLINT(*-return-const-ref-from-parameter): callers pass members
}

/// A connection, listener or inbox, which the engine closes when it shuts down.
class Closable {
 public:
  /// Unlinks `in_owner`. For use inside Engine::use().
  virtual void close() = 0;
  /// Null unless it is a connection.
  [[nodiscard]] virtual rpcrdma_connection* handle() const { return nullptr; }

  Hook in_owner;

 protected:
  ~Closable() = default;
};

using Closables = List<Closable, &Closable::in_owner>;

/// Runs one loop of the C table on an executor. Its mutex guards the loop and is never held while
/// a user's code runs, so that replies and requests can be let go of on any thread. Nor is it held
/// while Asio is given a Turn, which Asio may destroy at once.
///
/// The engine may outlive the execution context. It then keeps the loop only for the bytes of the
/// replies and requests that users hold.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  static std::shared_ptr<Engine> create(const asio::any_io_executor& executor) {
    auto engine = std::make_shared<Engine>(executor);
    asio::use_service<ShutdownService>(asio::query(executor, asio::execution::context)).add(engine);
    return engine;
  }

  explicit Engine(const asio::any_io_executor& on)
      : executor_(on), descriptor_(std::in_place, on), handshake_timer_(std::in_place, on) {
    rpcrdma_error error{};
    rpcrdma_loop* created = nullptr;
    if (ops.loop_create(&created, &error) != 0) {
      throw Exception(error);
    }
    loop_.reset(created);
    descriptor_->assign(ops.descriptor(created));
  }
  Engine(const Engine&) = delete;
  Engine(Engine&&) = delete;
  Engine& operator=(const Engine&) = delete;
  Engine& operator=(Engine&&) = delete;
  ~Engine() { release_descriptor(); }

  /// Runs `action` on the loop, and sees to it that the loop is polled afterwards. Only `action`
  /// can throw.
  template <typename Action>
  auto use(Action action) {
    const Use locked(*this);
    return action();
  }

  /// Runs `action`, which gives the loop nothing to do.
  template <typename Action>
  auto peek(Action action) {
    const std::lock_guard lock(mutex_);
    return action();
  }

  /// Runs `action`, and undoes a hold(). That may destroy the engine.
  template <typename Action>
  void let_go(Action action) {
    std::shared_ptr<Engine> last;
    const std::lock_guard lock(mutex_);
    action();
    if (--holds_ == 0) {
      last = std::move(while_held_);
    }
  }

  /// Empty once the execution context has shut down.
  [[nodiscard]] const asio::any_io_executor& executor() const { return executor_; }
  [[nodiscard]] bool is_shut_down() const { return !executor_; }

  // These are for use inside use(), and inside the loop's handlers.
  [[nodiscard]] rpcrdma_loop* loop() const { return loop_.get(); }
  /// An operation begins. It is then finished, or put in a Closable's line or in `in_table`.
  void begin() { ++pending_; }
  /// Keeps the engine alive, for less than a std::shared_ptr costs each call.
  void hold() {
    if (holds_++ == 0) {
      while_held_ = shared_from_this();
    }
  }
  void finish(Operation& operation, int result) {
    operation.result = result;
    operation.in_line.unlink();
    --pending_;
    *std::exchange(finished_end_, &operation.next) = &operation;
    if (state_ == State::waiting) {
      ops.wake(loop());
    }
  }

  void finish_all(Operations& line, int result) {
    while (!line.empty()) {
      finish(line.front(), result);
    }
  }

  const rpcrdma_ops& ops = table();
  Closables open_clients;
  /// Like a pending operation, each keeps the executor busy.
  Closables open_servers;
  Closables open_inboxes;
  /// Operations that only a `done` function can finish.
  Operations in_table;

 private:
  using Clock = std::chrono::steady_clock;

  enum class State : std::uint8_t { idle, polling, waiting, shut_down };

  /// Holds the mutex, and then gives an idle engine a turn.
  class Use {
   public:
    explicit Use(Engine& engine) : engine_(engine) { engine_.mutex_.lock(); }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() {
      if (engine_.state_ != State::idle) [[likely]] {
        engine_.mutex_.unlock();
        return;
      }
      engine_.state_ = State::polling;
      engine_.mutex_.unlock();
      engine_.post_turn();
    }

   private:
    Engine& engine_;
  };

  /// Shuts down the engines of an execution context. Asio shuts down the newest service first, and
  /// the first engine's descriptor has made the reactor before this one, so the reactor still
  /// works.
  class ShutdownService : public asio::execution_context::service {
   public:
    using key_type = ShutdownService;
    static inline asio::execution_context::id id;

    explicit ShutdownService(asio::execution_context& context) : service(context) {}

    void add(const std::shared_ptr<Engine>& engine) {
      const std::lock_guard lock(mutex_);
      if (is_shut_down_) {
        engine->shut_down();
        return;
      }
      std::erase_if(engines_, [](const auto& each) { return each.expired(); });
      engines_.push_back(engine);
    }

   private:
    void shutdown() override {
      is_shut_down_ = true;
      for (const auto& each : std::exchange(engines_, {})) {
        if (const auto engine = each.lock()) {
          engine->shut_down();
        }
      }
    }

    std::mutex mutex_;
    std::vector<std::weak_ptr<Engine>> engines_;
    bool is_shut_down_ = false;
  };

  // NOLINTBEGIN(misc-no-recursion): the next turn is only scheduled

  /// The one handler that the executor holds for the engine.
  class Turn {
   public:
    using allocator_type = ReserveAllocator<std::byte, std::shared_ptr<Reserve>>;

    explicit Turn(Engine& engine) : engine_(engine.shared_from_this()), reserve_(engine.reserve_) {}
    Turn(const Turn&) = delete;
    Turn(Turn&& other) noexcept
        : engine_(std::move(other.engine_)),
          reserve_(other.reserve_) {}  // NOLINT(*-move-constructor-init, cert-oop11-cpp)
    Turn& operator=(const Turn&) = delete;
    Turn& operator=(Turn&&) = delete;
    ~Turn() {
      if (engine_) {
        engine_->replace_lost_turn();
      }
    }

    /// Asio also asks a turn that it has moved from.
    [[nodiscard]] allocator_type get_allocator() const noexcept { return allocator_type(reserve_); }

    void operator()(const boost::system::error_code& /*ready*/ = {}) {
      std::exchange(engine_, nullptr)->take_turn();
    }

   private:
    std::shared_ptr<Engine> engine_;
    std::shared_ptr<Reserve> reserve_;
  };

  struct DestroyLoop {
    void operator()(rpcrdma_loop* loop) const { table().loop_destroy(loop); }
  };

  [[gnu::noinline]] void post_turn() noexcept {
    try {
      asio::post(executor_, Turn(*this));
    } catch (const std::exception&) {  // NOLINT(*-empty-catch): ~Turn has scheduled another
    }
  }

  [[gnu::noinline]] void wait_for_descriptor() noexcept {
    try {
      descriptor_->async_wait(asio::posix::descriptor_base::wait_read, Turn(*this));
    } catch (const std::exception&) {  // NOLINT(*-empty-catch): ~Turn has dealt with it
    }
  }

  /// Asio destroys a handler that it has no memory to queue. A wait for the descriptor needs only
  /// `reserve_`, so the next turn comes that way. If even that fails, the next use() tries again.
  void replace_lost_turn() noexcept {
    std::unique_lock lock(mutex_);
    if (state_ == State::shut_down) {
      return;
    }
    has_lost_turn_ = !has_lost_turn_;
    state_ = has_lost_turn_ ? State::waiting : State::idle;
    if (has_lost_turn_) {
      ops.wake(loop());
      lock.unlock();
      wait_for_descriptor();
    }
  }

  [[gnu::flatten]] void take_turn() {
    has_lost_turn_ = false;
    // A turn is short, so that the executor's other work is not held up by our spinning.
    constexpr int turn = 64;
    for (int spent = 0; spent < turn; spent += running_ == nullptr ? 1 : 0) {
      for (; running_ != nullptr; ++spent) {
        try {
          std::exchange(running_, running_->next)->complete(executor_);
        } catch (...) {
          post_turn();
          throw;
        }
      }
      if (const State next = poll(); next != State::polling) {
        if (next == State::waiting) {
          wait_for_descriptor();
        }
        return;
      }
    }
    post_turn();
  }
  // NOLINTEND(misc-no-recursion)

  /// Returns the state that it leaves the engine in.
  State poll() {
    const std::lock_guard lock(mutex_);
    state_ = State::polling;
    const bool again = postpones_poll() || ops.poll(loop()) != 0;
    if (finished_ != nullptr) {
      running_ = std::exchange(finished_, nullptr);
      finished_end_ = &finished_;
      times_handshakes_ = false;
    } else if (!again) {
      const bool waits = pending_ != 0 || !open_servers.empty() || waits_for_handshakes();
      state_ = waits ? State::waiting : State::idle;
    }
    return state_;
  }

  /// With nothing pending, only handshakes keep the executor busy, and not for long: a silent
  /// address would do so for all of `connect_timeout`.
  [[gnu::noinline]] bool waits_for_handshakes() {
    if (std::ranges::none_of(open_clients, [this](const Closable& client) {
          return ops.info(client.handle())->connecting != 0;
        })) {
      times_handshakes_ = false;
      handshake_timer_->cancel();
      return false;
    }
    if (!times_handshakes_) {
      times_handshakes_ = start_handshake_timer();
    }
    if (!times_handshakes_ || handshake_timer_->expiry() <= Clock::now()) {
      for (const Closable& client : open_clients) {
        ops.stop_connecting(client.handle());
      }
    }
    return true;
  }

  /// False without memory.
  bool start_handshake_timer() try {
    constexpr std::chrono::milliseconds patience(250);
    handshake_timer_->expires_after(patience);
    handshake_timer_->async_wait([self = shared_from_this()](boost::system::error_code cancelled) {
      if (!cancelled) {
        self->ops.wake(self->loop());
      }
    });
    return true;
  } catch (const std::exception&) {
    return false;
  }

  /// Handlers that can run already go first, so that what they send leaves in one batch. The time
  /// limit makes a slow server learn of a disconnect before it hands out the next queued request.
  bool postpones_poll() {
    constexpr unsigned max_postponed = 64;
    constexpr std::chrono::milliseconds max_delay(1);
    const Clock::time_point now = Clock::now();
    if (finished_ != nullptr && ++postponed_ < max_postponed && now - polled_at_ < max_delay) {
      return true;
    }
    postponed_ = 0;
    polled_at_ = now;
    return false;
  }

  /// Handlers may own the bytes of their operations, so they go only after every connection ended.
  void shut_down() {
    {
      const std::lock_guard lock(mutex_);
      state_ = State::shut_down;
      for (Closables* open : {&open_clients, &open_servers, &open_inboxes}) {
        while (!open->empty()) {
          open->front().close();
        }
      }
      // The first poll destroys the endpoints, and the second completes their calls.
      constexpr int max_polls = 16;
      for (int polls = 0; polls < max_polls && ops.poll(loop()) != 0; ++polls) {
      }
      finish_all(in_table, -ECANCELED);
    }
    release_descriptor();
    handshake_timer_.reset();
    executor_ = nullptr;
    finished_end_ = &finished_;
    for (Operation* each : {std::exchange(running_, nullptr), std::exchange(finished_, nullptr)}) {
      while (each != nullptr) {
        std::exchange(each, each->next)->discard();
      }
    }
  }

  /// The loop owns the descriptor, so Asio must not close it.
  void release_descriptor() {
    if (descriptor_) {
      descriptor_->release();
      descriptor_.reset();
    }
  }

  Mutex mutex_;
  asio::any_io_executor executor_;
  std::unique_ptr<rpcrdma_loop, DestroyLoop> loop_;
  std::optional<asio::posix::stream_descriptor> descriptor_;
  std::optional<asio::steady_timer> handshake_timer_;
  /// Whether that timer was started after the latest operation.
  bool times_handshakes_ = false;
  std::shared_ptr<Reserve> reserve_ = std::make_shared<Reserve>();
  State state_ = State::idle;
  unsigned postponed_ = 0;
  Clock::time_point polled_at_;
  std::size_t holds_ = 0;
  std::shared_ptr<Engine> while_held_;
  std::size_t pending_ = 0;
  /// This and `running_` are chained by Operation::next.
  Operation* finished_ = nullptr;
  Operation** finished_end_ = &finished_;
  // These are touched only by whoever has the turn.
  Operation* running_ = nullptr;
  bool has_lost_turn_ = false;
};

}  // namespace rpcrdma::detail
