// The program that `rdma_rpcping --listen` serves beside procedure 0:
//
//   struct request { unsigned size; unsigned seed; bool verify; opaque data<>; };
//   opaque<>  READ(request)  = 1;   `size` bytes of the pattern for `seed`
//   bool      WRITE(request) = 2;   whether `data` is that pattern; TRUE without `verify`
//   opaque<>  ECHO(request)  = 3;   `data`, of which `size` is the length
#pragma once

#include <rpcrdma/binding.h>

#include <vector>

#include "base/bytes.hpp"

namespace rpcrdma::rpcping {

inline constexpr std::uint32_t own_program = 0x20049001;
inline constexpr std::uint32_t own_version = 1;
/// Up to and including the length of `data`.
inline constexpr std::size_t request_size = 4 * word_size;

const rpcrdma_program& own_description();

/// Bytes that do not repeat, so that one in the wrong place shows.
class Pattern {
 public:
  explicit Pattern(std::size_t capacity);

  [[nodiscard]] Bytes of(std::uint32_t seed, std::size_t size) const {
    return Bytes(bytes_).subspan(seed % seeds, size);
  }
  MutableBytes memory() { return bytes_; }

 private:
  static constexpr std::size_t seeds = 251;

  std::vector<std::byte> bytes_;
};

}  // namespace rpcrdma::rpcping
