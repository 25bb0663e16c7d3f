// Not part of the API.
#pragma once

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/associated_allocator.hpp>
#include <boost/asio/associated_cancellation_slot.hpp>
#include <boost/asio/associated_executor.hpp>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/recycling_allocator.hpp>
#include <boost/intrusive/list.hpp>
#include <boost/system/error_code.hpp>
#include <memory>
#include <rpcrdma/error.hpp>
#include <tuple>

namespace rpcrdma::detail {

namespace asio = boost::asio;

/// From a negative errno value of the C table.
inline std::error_code to_error_code(int result) {
  return result == 0 ? std::error_code() : std::error_code(-result, error_category());
}

/// A completion handler that waits for its outcome.
class Operation {
 public:
  using Hook = boost::intrusive::list_member_hook<
      boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

  Operation() = default;
  Operation(const Operation&) = delete;
  Operation(Operation&&) = delete;
  Operation& operator=(const Operation&) = delete;
  Operation& operator=(Operation&&) = delete;
  virtual ~Operation() = default;

  /// Each frees the operation; the first then runs its handler.
  virtual void complete() = 0;
  virtual void discard() = 0;

  int result = 0;
  bool finished = false;
  /// In the engine's lists, and in that of whatever it waits for.
  Hook in_engine;
  Hook in_line;
};

template <Operation::Hook Operation::* hook>
using Operations =
    boost::intrusive::list<Operation,
                           boost::intrusive::member_hook<Operation, Operation::Hook, hook>,
                           boost::intrusive::constant_time_size<false>>;

/// `State` is an Operation whose take() gives the handler's arguments after the error code.
template <typename State, typename Handler>
class HandlerOperation final : public State {
  /// Stands in for the executor of a handler that has none, and can simply be called.
  struct Direct {};
  static constexpr bool direct =
      std::is_same_v<asio::associated_executor_t<Handler, asio::system_executor>,
                     asio::system_executor>;
  using Work = std::conditional_t<
      direct, Direct,
      asio::executor_work_guard<asio::associated_executor_t<Handler, asio::any_io_executor>>>;
  using Allocator = typename std::allocator_traits<asio::associated_allocator_t<
      Handler, asio::recycling_allocator<void>>>::template rebind_alloc<HandlerOperation>;

 public:
  static HandlerOperation& create(Handler handler, const asio::any_io_executor& executor) {
    Allocator allocator = allocator_of(handler);
    const auto undo = [&allocator](HandlerOperation* memory) { allocator.deallocate(memory, 1); };
    std::unique_ptr<HandlerOperation, decltype(undo)> memory(allocator.allocate(1), undo);
    std::construct_at(memory.get(), std::move(handler), executor);
    return *memory.release();
  }

  HandlerOperation(Handler handler, const asio::any_io_executor& executor)
      : handler_(std::move(handler)), work_(work_for(handler_, executor)) {}

  /// `cancel` runs if the handler's slot gets one of `types`.
  template <typename Cancel>
  void on_cancel(asio::cancellation_type types, const Cancel& cancel) {
    if (auto slot = asio::get_associated_cancellation_slot(handler_); slot.is_connected()) {
      slot.assign([types, cancel](asio::cancellation_type type) {
        if ((type & types) != asio::cancellation_type::none) {
          cancel();
        }
      });
    }
  }

  void complete() override {
    if constexpr (direct) {
      run();
    } else {
      // The slot is cleared on the handler's executor, which is where cancellation comes from.
      const auto executor = work_.get_executor();
      asio::dispatch(executor, [self = std::unique_ptr<HandlerOperation, Discard>(this)]() mutable {
        self.release()->run();
      });
    }
  }

  void discard() override { free(); }

 private:
  struct Discard {
    void operator()(HandlerOperation* operation) const { operation->discard(); }
  };

  void run() {
    auto arguments = std::tuple_cat(
        std::tuple(boost::system::error_code(to_error_code(this->result))), this->take());
    std::apply(free(), std::move(arguments));
  }

  static Allocator allocator_of(const Handler& handler) {
    return Allocator(asio::get_associated_allocator(handler, asio::recycling_allocator<void>()));
  }

  static Work work_for(const Handler& handler, const asio::any_io_executor& executor) {
    if constexpr (direct) {
      return {};
    } else {
      return Work(asio::get_associated_executor(handler, executor));
    }
  }

  Handler free() {
    asio::get_associated_cancellation_slot(handler_).clear();
    Allocator allocator = allocator_of(handler_);
    Handler handler = std::move(handler_);
    std::destroy_at(this);
    allocator.deallocate(this, 1);
    return handler;
  }

  Handler handler_;
  Work work_;
};

}  // namespace rpcrdma::detail
