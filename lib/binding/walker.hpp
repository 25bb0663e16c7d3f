// Reads encoded messages by their layouts. It skips payload bytes without touching them.
#pragma once

#include <boost/container/small_vector.hpp>
#include <optional>

#include "binding/layout.hpp"
#include "wire/xdr.hpp"

namespace rpcrdma::binding {

/// A DDP-eligible item: where its bytes start in the unreduced message, and how many there are.
struct Item {
  std::size_t position = 0;
  std::size_t size = 0;

  [[nodiscard]] std::size_t end() const { return position + padded(size); }
  bool operator==(const Item&) const = default;
};

using Items = boost::container::small_vector<Item, 2>;

/// What a call's arguments tell.
struct Shape {
  Items items;
  /// The most that the results can take up; nothing if that is not known.
  std::optional<std::size_t> max_results;
  /// How much of that belongs to the first eligible result.
  std::size_t max_first_item = 0;
  Resend resend = Resend::unsafe;

  void clear() {
    items.clear();
    max_results.reset();
    max_first_item = 0;
    resend = Resend::unsafe;
  }
};

/// `in` stands at the arguments. False, with a cleared `shape`, if they are malformed.
bool read_arguments(const Procedure& procedure, wire::Reader& in, Shape& shape);

/// Whether the bytes of the first eligible result are in the message or in a Write chunk.
enum class FirstItem : bool { present, reduced };

/// `in` stands at the results. False, with no `items`, if they are malformed.
bool read_results(const Procedure& procedure, wire::Reader& in, FirstItem first, Items& items);

}  // namespace rpcrdma::binding
