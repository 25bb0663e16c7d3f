// One program holds every fuzz target; RPCRDMA_TEST_FUZZ names the one to run.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <vector>

#include "support/messages.hpp"

namespace rpcrdma::fuzz {

using test::Buffer;

/// Aborts unless `condition` holds.
void insist(bool condition, const char* what);

class Input : public FuzzedDataProvider {
 public:
  explicit Input(Bytes bytes)
      : FuzzedDataProvider(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()) {}

  [[nodiscard]] bool empty() { return remaining_bytes() == 0; }
  std::size_t below(std::size_t bound) { return ConsumeIntegralInRange<std::size_t>(0, bound - 1); }
  std::uint32_t word() { return ConsumeIntegral<std::uint32_t>(); }
  /// Seldom, so that most inputs get far.
  bool perturbs() { return below(256) >= 240; }
  Buffer bytes(std::size_t most) { return ConsumeBytes<std::byte>(below(most + 1)); }

  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return std::span(choices)[below(choices.size())];
  }
};

void header(Bytes input);
void private_data(Bytes input);
void options(Bytes input);
void records(Bytes input);
void iwarp(Bytes input);
void requester(Bytes input);
void responder(Bytes input);

/// `input` is a procedure's number, and then both its arguments and its results.
void walk(std::uint32_t program, std::uint32_t version, Bytes input);

}  // namespace rpcrdma::fuzz
