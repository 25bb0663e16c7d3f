#pragma once

#include <cstddef>

#include "binding/layout.hpp"

namespace rpcrdma::binding {

/// The most that some results can take up.
struct Bound {
  /// Adds results whose arguments asked for that many bytes.
  void add(const Layout& layout, std::size_t asked);
  void add(const Field& field, std::size_t asked);

  std::size_t size = 0;
  Excess excess = Excess::none;
  /// How many eligible items there are, and how much of `size` is the first one's.
  std::size_t items = 0;
  std::size_t first_item = 0;
  bool takes_write_chunk = true;
};

}  // namespace rpcrdma::binding
