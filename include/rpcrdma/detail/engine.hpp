// Not part of the API.
#pragma once

#include <rpcrdma/transport.h>

#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <mutex>
#include <rpcrdma/detail/operation.hpp>
#include <string>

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

/// Runs one loop of the C table on an executor. Its mutex guards the loop and is never held while
/// a user's code runs, so that replies and requests can be let go of on any thread.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  explicit Engine(const asio::any_io_executor& on) : executor(on), descriptor_(on) {
    rpcrdma_error error{};
    rpcrdma_loop* created = nullptr;
    if (ops.loop_create(&created, &error) != 0) {
      throw Exception(error);
    }
    loop_.reset(created);
    descriptor_.assign(ops.descriptor(created));
  }
  Engine(const Engine&) = delete;
  Engine(Engine&&) = delete;
  Engine& operator=(const Engine&) = delete;
  Engine& operator=(Engine&&) = delete;
  ~Engine() { descriptor_.release(); }

  /// Runs `action` on the loop, and sees to it that the loop is polled afterwards.
  template <typename Action>
  auto use(Action action) {
    const std::lock_guard lock(mutex_);
    if (state_ == State::idle) {
      state_ = State::polling;
      asio::post(executor, Turn(shared_from_this()));
    }
    return action();
  }

  /// Runs `action`, which gives the loop nothing to do.
  template <typename Action>
  auto peek(Action action) {
    const std::lock_guard lock(mutex_);
    return action();
  }

  // These are for use inside use(), and inside the loop's handlers.
  [[nodiscard]] rpcrdma_loop* loop() const { return loop_.get(); }
  void begin(Operation& operation) { pending_.push_back(operation); }
  void finish(Operation& operation, int result) {
    operation.result = result;
    operation.finished = true;
    operation.in_line.unlink();
    operation.in_engine.unlink();
    finished_.push_back(operation);
    if (state_ == State::waiting) {
      ops.wake(loop());
    }
  }

  void finish_all(Operations<&Operation::in_line>& line, int result) {
    while (!line.empty()) {
      finish(line.front(), result);
    }
  }

  const rpcrdma_ops& ops = *rpcrdma_transport(RPCRDMA_TRANSPORT_VERSION);
  const asio::any_io_executor executor;
  /// Like a pending operation, each keeps the executor busy.
  std::size_t open_servers = 0;

 private:
  enum class State : std::uint8_t { idle, polling, waiting, abandoned };

  /// The one handler that the executor holds for us. If that is destroyed without having run,
  /// the execution context is shutting down, and our users' handlers have to go with it.
  class Turn {
   public:
    explicit Turn(std::shared_ptr<Engine> engine) : engine_(std::move(engine)) {}
    Turn(const Turn&) = delete;
    Turn(Turn&&) noexcept = default;
    Turn& operator=(const Turn&) = delete;
    Turn& operator=(Turn&&) = delete;
    ~Turn() {
      if (engine_) {
        engine_->abandon();
      }
    }

    void operator()(const boost::system::error_code& /*ready*/ = {}) {  // NOLINT(misc-no-recursion)
      std::exchange(engine_, nullptr)->take_turn();
    }

   private:
    std::shared_ptr<Engine> engine_;
  };

  struct DestroyLoop {
    void operator()(rpcrdma_loop* loop) const {
      rpcrdma_transport(RPCRDMA_TRANSPORT_VERSION)->loop_destroy(loop);
    }
  };

  // NOLINTBEGIN(misc-no-recursion): the next turn is only posted
  void take_turn() {
    // A turn is short, so that the executor's other work is not held up by our spinning.
    constexpr int turn = 64;
    try {
      for (int spent = 0; spent < turn; ++spent) {
        while (!running_.empty()) {
          Operation& operation = running_.front();
          running_.pop_front();
          operation.complete();
          ++spent;
        }
        if (!poll()) {
          return;
        }
      }
    } catch (...) {
      asio::post(executor, Turn(shared_from_this()));
      throw;
    }
    asio::post(executor, Turn(shared_from_this()));
  }

  /// False if the turn is over, and the next one arranged.
  bool poll() {
    const std::lock_guard lock(mutex_);
    state_ = State::polling;
    // Handlers that can run already go first, so that what they send leaves in one batch.
    constexpr unsigned max_postponed = 64;
    postponed_ = finished_.empty() ? 0 : (postponed_ + 1) % max_postponed;
    const bool again = postponed_ != 0 || ops.poll(loop()) != 0;
    running_.splice(running_.end(), finished_);
    if (again || !running_.empty()) {
      return true;
    }
    state_ = pending_.empty() && open_servers == 0 ? State::idle : State::waiting;
    if (state_ == State::waiting) {
      descriptor_.async_wait(asio::posix::descriptor_base::wait_read, Turn(shared_from_this()));
    }
    return false;
  }
  // NOLINTEND(misc-no-recursion)

  void abandon() {
    state_ = State::abandoned;
    // What a handler owns may finish other operations as it is destroyed.
    while (!running_.empty() || !finished_.empty() || !pending_.empty()) {
      running_.splice(running_.end(), finished_);
      (running_.empty() ? pending_ : running_).front().discard();
    }
  }

  std::mutex mutex_;
  std::unique_ptr<rpcrdma_loop, DestroyLoop> loop_;
  asio::posix::stream_descriptor descriptor_;
  State state_ = State::idle;
  unsigned postponed_ = 0;
  Operations<&Operation::in_engine> pending_;
  Operations<&Operation::in_engine> finished_;
  /// Touched only by whoever has the turn.
  Operations<&Operation::in_engine> running_;
};

}  // namespace rpcrdma::detail
