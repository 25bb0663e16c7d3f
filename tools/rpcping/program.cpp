#include "program.hpp"

#include <array>

namespace rpcrdma::rpcping {

const rpcrdma_program& own_description() {
  static constexpr auto request = std::to_array<rpcrdma_field>(
      {{RPCRDMA_COUNT, 0}, {RPCRDMA_FIXED, 8}, {RPCRDMA_BULK, UINT32_MAX}, {RPCRDMA_END, 0}});
  static constexpr auto data =
      std::to_array<rpcrdma_field>({{RPCRDMA_BULK, UINT32_MAX}, {RPCRDMA_END, 0}});
  static constexpr auto flag = std::to_array<rpcrdma_field>({{RPCRDMA_FIXED, 4}, {RPCRDMA_END, 0}});
  // None is called idempotent: a ping should show a lost connection, not hide it.
  static constexpr auto procedures = std::to_array<rpcrdma_procedure>({
      {1, request.data(), data.data(), 0},
      {2, request.data(), flag.data(), 0},
      {3, request.data(), data.data(), 0},
  });
  static constexpr rpcrdma_program program{own_program, own_version, procedures.data(),
                                           procedures.size()};
  return program;
}

Pattern::Pattern(std::size_t capacity) : bytes_(capacity + seeds) {
  // Knuth's linear congruential generator; both ends have to arrive at the same bytes.
  std::uint64_t state = 0;
  for (std::byte& byte : bytes_) {
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    byte = static_cast<std::byte>(state >> 56);
  }
}

}  // namespace rpcrdma::rpcping
