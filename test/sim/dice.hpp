#pragma once

#include <cstddef>
#include <initializer_list>
#include <random>
#include <span>

namespace rpcrdma::sim {

/// The standard's distributions differ between libraries, and a seed has to mean the same anywhere.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::size_t below(std::size_t bound) { return engine_() % bound; }
  std::size_t between(std::size_t low, std::size_t high) { return low + below(high - low + 1); }
  /// Never, for 0.
  bool one_in(std::size_t odds) { return odds != 0 && below(odds) == 0; }

  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return std::span(choices)[below(choices.size())];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace rpcrdma::sim
