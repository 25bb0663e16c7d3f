// Not part of the API. Joins a completion handler to the state of an operation.
#pragma once

#include <boost/asio/associated_allocator.hpp>
#include <boost/asio/associated_cancellation_slot.hpp>
#include <boost/asio/associated_executor.hpp>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/system_executor.hpp>
#include <boost/system/error_code.hpp>
#include <rpcrdma/detail/engine.hpp>

namespace rpcrdma::detail {

/// The state of an operation whose handler takes only an error code, and that cannot be cancelled.
/// The state of one whose handler takes a second argument has a take() that gives it.
struct Plain : Operation {
  static constexpr auto cancelled_by = asio::cancellation_type::none;

  /// Runs inside Engine::use() when the handler's slot gets one of `cancelled_by`.
  virtual void cancel(Engine& engine) {
    if (!has_finished()) {
      engine.finish(*this, -ECANCELED);
    }
  }
  /// Runs just before the handler would. False means that the operation is pending again.
  virtual bool confirm() { return true; }
  /// A state hides this to give up what must last until the operation's memory has been freed.
  static std::nullptr_t take_memory_owner() { return nullptr; }
};

/// For an operation that only waits, so that cancelling it leaves no trace.
struct Waiting : Plain {
  static constexpr auto cancelled_by = asio::cancellation_type::all;
};

[[gnu::noinline]] inline boost::system::error_code to_boost_error(int result) {
  return to_error_code(result);
}

struct Discard {
  void operator()(Operation* operation) const { operation->discard(); }
};

template <typename State, typename Handler, typename AnyAllocator>
class HandlerOperation final : public State {
  /// Stands in for the executor of a handler that has none, and can simply be called.
  struct Direct {};
  static constexpr bool direct =
      std::is_same_v<asio::associated_executor_t<Handler, asio::system_executor>,
                     asio::system_executor>;
  using Executor = asio::associated_executor_t<Handler, asio::any_io_executor>;
  using Work = std::conditional_t<direct, Direct, asio::executor_work_guard<Executor>>;
  using Allocator = std::allocator_traits<AnyAllocator>::template rebind_alloc<HandlerOperation>;

 public:
  using Owner = std::unique_ptr<HandlerOperation, Discard>;

  static Owner create(Engine& engine, Handler handler, const AnyAllocator& source) {
    Allocator allocator(source);
    const auto undo = [&allocator](HandlerOperation* memory) { allocator.deallocate(memory, 1); };
    std::unique_ptr<HandlerOperation, decltype(undo)> memory(allocator.allocate(1), undo);
    std::construct_at(memory.get(), std::move(handler), engine.executor(), allocator);
    Owner operation(memory.release());
    if constexpr (State::cancelled_by != asio::cancellation_type::none) {
      if (auto slot = asio::get_associated_cancellation_slot(operation->handler_);
          slot.is_connected()) {
        slot.template emplace<Canceller>(engine.shared_from_this(), *operation);
      }
    }
    return operation;
  }

  HandlerOperation(Handler handler, const asio::any_io_executor& executor,
                   const Allocator& allocator)  // NOLINT(*-pass-by-value): most cannot move
      : handler_(std::move(handler)), work_(work_for(handler_, executor)), allocator_(allocator) {}

  void complete(const asio::any_io_executor& current) override {
    if constexpr (direct) {
      run();
    } else {
      const Executor executor = work_.get_executor();
      if constexpr (std::is_same_v<Executor, asio::any_io_executor>) {
        // A dispatch allocates, and loses the handler if that fails.
        if (executor == current) {
          run();
          return;
        }
      }
      asio::dispatch(executor, [self = Owner(this)]() mutable { self.release()->run(); });
    }
  }

  void discard() override { free(); }

 private:
  /// Lives in the handler's slot. Either may go first, so each unlinks itself from the other.
  struct Canceller {
    Canceller(std::shared_ptr<Engine> owner, HandlerOperation& target)
        : engine(std::move(owner)), operation(&target) {
      operation->canceller_ = this;
    }
    Canceller(const Canceller&) = delete;
    Canceller& operator=(const Canceller&) = delete;
    ~Canceller() {
      if (operation != nullptr) {
        operation->canceller_ = nullptr;
      }
    }

    void operator()(asio::cancellation_type type) const {
      if (operation != nullptr && (type & State::cancelled_by) != asio::cancellation_type::none) {
        engine->use([this] { operation->cancel(*engine); });
      }
    }

    std::shared_ptr<Engine> engine;
    HandlerOperation* operation;
  };

  /// On the handler's executor, which is also where cancellation comes from.
  void run() {
    if (!this->confirm()) {
      return;
    }
    if (canceller_ != nullptr) {
      asio::get_associated_cancellation_slot(handler_).clear();
    }
    // Boost converts a std::error_code with a dynamic_cast.
    const boost::system::error_code error =
        this->result == 0 ? boost::system::error_code() : to_boost_error(this->result);
    if constexpr (requires { this->take(); }) {
      auto value = this->take();
      free()(boost::system::error_code(error), std::move(value));
    } else {
      free()(boost::system::error_code(error));
    }
  }

  static Work work_for(const Handler& handler, const asio::any_io_executor& executor) {
    if constexpr (direct) {
      return {};
    } else {
      return Work(asio::get_associated_executor(handler, executor));
    }
  }

  Handler free() {
    if (canceller_ != nullptr) {
      canceller_->operation = nullptr;
      canceller_->engine.reset();
    }
    [[maybe_unused]] const auto memory_owner = this->take_memory_owner();
    Allocator allocator = std::move(allocator_);
    Handler handler = std::move(handler_);
    std::destroy_at(this);
    allocator.deallocate(this, 1);
    return handler;
  }

  Handler handler_;
  Work work_;
  [[no_unique_address]] Allocator allocator_;
  Canceller* canceller_ = nullptr;
};

/// Makes the operation for `handler`, and gives its State to `start` inside Engine::use(). `start`
/// must not throw. The memory comes from the handler's allocator if it has one, or from
/// `otherwise`.
template <typename State, typename Handler, typename Start,
          typename Allocator = asio::recycling_allocator<void>>
[[gnu::flatten]] void launch(Engine& engine, Handler handler, Start start,
                             const Allocator& otherwise = {}) {
  if (engine.is_shut_down()) {
    return;  // as with the handlers that were pending then, this one is destroyed and not run
  }
  using Chosen = asio::associated_allocator_t<Handler, Allocator>;
  const Chosen allocator = asio::get_associated_allocator(handler, otherwise);
  State& state =
      *HandlerOperation<State, Handler, Chosen>::create(engine, std::move(handler), allocator)
           .release();
  engine.use([&] {
    engine.begin();
    start(state);
  });
}

}  // namespace rpcrdma::detail
