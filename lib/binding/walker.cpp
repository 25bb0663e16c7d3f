#include "binding/walker.hpp"

#include <algorithm>

namespace rpcrdma::binding {
namespace {

using Kind = Field::Kind;

// Both classes recurse as deep as a layout nests, which no message can change.
// NOLINTBEGIN(misc-no-recursion)

class Walk {
 public:
  Walk(wire::Reader& in, Items& items, FirstItem first) : in_(in), items_(items), first_(first) {}

  /// False if nothing further on is of interest.
  bool over(const Layout& layout) {
    return std::ranges::all_of(layout, [this](const Field& field) { return step(field); });
  }

  [[nodiscard]] std::size_t count() const { return count_; }

 private:
  bool step(const Field& field) {
    switch (field.kind) {
      case Kind::fixed:
        in_.skip(field.value);
        return true;
      case Kind::opaque:
        in_.skip(padded(in_.word()));
        return true;
      case Kind::bulk:
        item();
        return true;
      case Kind::count:
        count_ = in_.word();
        return true;
      case Kind::status:
        return in_.word() == 0;
      case Kind::choice: {
        const auto taken = std::ranges::find(field.inner, in_.word(), &Field::value);
        return taken == field.inner.end() || step(*taken);
      }
      case Kind::arm:
        return over(field.inner);
      case Kind::rest:
      case Kind::listing:
        break;
    }
    return false;
  }

  void item() {
    const std::size_t size = in_.word();
    items_.push_back({in_.position() + missing_, size});
    if (first_ == FirstItem::reduced && items_.size() == 1) {
      missing_ = padded(size);
    } else {
      in_.skip(padded(size));
    }
  }

  wire::Reader& in_;
  Items& items_;
  FirstItem first_;
  std::size_t missing_ = 0;
  std::size_t count_ = unbounded;
};

/// The largest encoding of results whose arguments asked for `count` bytes.
class Bound {
 public:
  explicit Bound(std::size_t count) : count_(count) {}

  std::size_t of(const Layout& layout) {
    std::size_t size = 0;
    for (const Field& field : layout) {
      size += of(field);
    }
    return size;
  }

  [[nodiscard]] std::size_t first_item() const { return first_item_.value_or(0); }

 private:
  std::size_t of(const Field& field) {
    switch (field.kind) {
      case Kind::fixed:
      case Kind::rest:
        return field.value;
      case Kind::opaque:
        return word_size + padded(field.value);
      case Kind::bulk: {
        const std::size_t size = std::min<std::size_t>(field.value, count_);
        first_item_ = first_item_.value_or(size);
        return word_size + padded(size);
      }
      case Kind::count:
      case Kind::status:
        break;
      case Kind::choice: {
        std::size_t longest = 0;
        for (const Field& each : field.inner) {
          longest = std::max(longest, of(each));
        }
        return word_size + longest;
      }
      case Kind::arm:
        return of(field.inner);
      case Kind::listing:
        return field.value + padded(count_);
    }
    return word_size;
  }

  std::size_t count_;
  std::optional<std::size_t> first_item_;
};

// NOLINTEND(misc-no-recursion)

}  // namespace

bool read_arguments(const Procedure& procedure, wire::Reader& in, Shape& shape) {
  shape.clear();
  Walk walk(in, shape.items, FirstItem::present);
  walk.over(procedure.arguments);
  if (!in.ok()) {
    shape.clear();
    return false;
  }
  Bound bound(walk.count());
  shape.max_results = bound.of(procedure.results);
  shape.max_first_item = bound.first_item();
  shape.resend = procedure.resend;
  return true;
}

bool read_results(const Procedure& procedure, wire::Reader& in, FirstItem first, Items& items) {
  items.clear();
  Walk(in, items, first).over(procedure.results);
  if (!in.ok()) {
    items.clear();
  }
  return in.ok();
}

}  // namespace rpcrdma::binding
