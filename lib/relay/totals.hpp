#pragma once

#include <fmt/format.h>

#include "base/counters.hpp"
#include "relay/table.hpp"

namespace rpcrdma::relay {

/// The counters of docs/counters.md, summed over connections.
struct Totals {
  Totals() = default;
  explicit Totals(rpcrdma_connection* connection) {
    // The library lists them in the order of counter_names.
    std::array<rpcrdma_counter, counter_names.size()> values{};
    ops().counters(connection, values.data(), values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      counters.*counter_names.at(i).second = values.at(i).value;
    }
  }

  void add(const Totals& other) {
    connections += other.connections;
    for (const auto& [name, counter] : counter_names) {
      counters.*counter += other.counters.*counter;
    }
  }

  /// The counters alone.
  [[nodiscard]] std::string to_json() const {
    std::string text;
    for (const auto& [name, counter] : counter_names) {
      text += fmt::format(R"({}"{}":{})", text.empty() ? '{' : ',', name, counters.*counter);
    }
    return text + '}';
  }

  /// How many of the connections are still open.
  std::uint64_t connections = 0;
  Counters counters;
};

}  // namespace rpcrdma::relay
