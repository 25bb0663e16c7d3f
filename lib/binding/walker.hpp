// Reads encoded messages by their layouts. It skips payload bytes without touching them, and its
// time is linear in what it does read.
#pragma once

#include <boost/container/small_vector.hpp>
#include <optional>

#include "binding/bound.hpp"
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
  /// Where the walk met something unknown. Nothing is known of items from there on.
  std::size_t unknown_from = SIZE_MAX;
  /// Nothing if there is no binding to say.
  std::optional<Bound> results;
  /// The most that the reply takes up with its header, apart from what has no bound.
  std::size_t reply_size = 0;
  /// Some of the reply has no bound.
  bool is_open = true;
  bool has_bulk_result = false;
  bool may_resend = false;
  /// The original of a resend does no harm, however late it runs.
  bool may_be_overtaken = false;
  /// For a COMPOUND of NFSv4.
  std::uint16_t main_operation = 0;

  void clear() {
    items.clear();
    unknown_from = SIZE_MAX;
    results.reset();
    reply_size = 0;
    is_open = true;
    has_bulk_result = may_resend = may_be_overtaken = false;
    main_operation = 0;
  }
};

/// `in` stands at the arguments. False, with a cleared `shape`, if they are malformed.
bool read_arguments(const Procedure& procedure, wire::Reader& in, Shape& shape);

/// Whether the bytes of the first eligible result are in the message or in a Write chunk.
enum class FirstItem : bool { present, reduced };

/// `in` stands at the results. False, with no `items`, if they are malformed.
bool read_results(const Procedure& procedure, wire::Reader& in, FirstItem first, Items& items);

}  // namespace rpcrdma::binding
