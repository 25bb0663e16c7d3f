#include "binding/bound.hpp"

#include <algorithm>

#include "base/bytes.hpp"

namespace rpcrdma::binding {

// These recurse as deep as a layout nests, which no message can change.
// NOLINTBEGIN(misc-no-recursion)

void Bound::add(const Layout& layout, std::size_t asked) {
  for (const Field& field : layout) {
    add(field, asked);
  }
}

[[gnu::noinline]] void Bound::add(const Field& field, std::size_t asked) {
  using enum Field::Kind;
  using enum Excess;
  const Field::Kind kind = field.kind;
  if (kind == list ||
      (field.value == unbounded && (kind == opaque || kind == array || kind == rest))) {
    size += word_size;
    excess = unknown;
    return;
  }
  const std::size_t start = size + word_size;
  switch (kind) {
    case fixed:
    case rest:
      size += field.value;
      break;
    case opaque:
      size = start + padded(field.value);
      break;
    case bulk: {
      const std::size_t item = std::min<std::size_t>(field.value, asked);
      first_item = items++ == 0 ? item : first_item;
      size = start + padded(item);
      break;
    }
    case choice:
    case closed_choice: {
      std::size_t longest = start;
      for (const Field& each : field.inner) {
        size = start;
        add(each.inner, asked);
        longest = std::max(longest, size);
      }
      size = longest;
      break;
    }
    case array:
      size = 0;
      add(field.inner, asked);
      size = start + size * field.value;
      break;
    case listing:
      size += field.value + padded(asked);
      break;
    case may_outgrow:
      excess = std::max(excess, static_cast<Excess>(field.value));
      break;
    case no_write_chunk:
      takes_write_chunk = false;
      break;
    default:
      size = start;
  }
}

// NOLINTEND(misc-no-recursion)

}  // namespace rpcrdma::binding
