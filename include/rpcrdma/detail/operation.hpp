// Not part of the API.
#pragma once

#include <boost/asio/any_io_executor.hpp>
#include <boost/intrusive/list.hpp>
#include <rpcrdma/error.hpp>

namespace rpcrdma::detail {

namespace asio = boost::asio;

/// From a negative errno value of the C table.
inline std::error_code to_error_code(int result) {
  return result == 0 ? std::error_code() : std::error_code(-result, error_category());
}

using Hook =
    boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <typename Item, Hook Item::* hook>
using List = boost::intrusive::list<Item, boost::intrusive::member_hook<Item, Hook, hook>,
                                    boost::intrusive::constant_time_size<false>>;

/// A completion handler that waits for its outcome.
class Operation {
 public:
  Operation() = default;
  Operation(const Operation&) = delete;
  Operation(Operation&&) = delete;
  Operation& operator=(const Operation&) = delete;
  Operation& operator=(Operation&&) = delete;
  virtual ~Operation() = default;

  /// Runs the handler on its executor, and frees the operation. `current` is the caller's executor.
  virtual void complete(const asio::any_io_executor& current) = 0;
  /// Frees the operation and its handler.
  virtual void discard() = 0;

  [[nodiscard]] bool has_finished() const { return !in_line.is_linked(); }

  int result = 0;
  /// Until it has finished, in the list of whatever it waits for.
  Hook in_line;
  /// The one that finished after it.
  Operation* next = nullptr;
};

using Operations = List<Operation, &Operation::in_line>;

}  // namespace rpcrdma::detail
