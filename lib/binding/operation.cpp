#include "binding/operation.hpp"

#include <algorithm>

namespace rpcrdma::binding {

std::uint16_t main_operation(wire::Reader in) {
  enum Operation : std::uint8_t {
    getattr = 9,
    getfh = 10,
    putfh = 22,
    putpubfh = 23,
    putrootfh = 24,
    restorefh = 31,
    savefh = 32,
    sequence = 53,
  };
  constexpr std::uint32_t first_known = 3;  // ACCESS
  constexpr std::uint32_t last_known = 75;  // REMOVEXATTR
  constexpr std::size_t sequence_size = 32;
  constexpr std::uint32_t max_looked_at = 16;

  in.skip(padded(in.word()) + word_size);  // the tag and the minor version
  std::uint32_t found = 0;
  for (std::uint32_t left = std::min(in.word(), max_looked_at); left != 0; --left) {
    const std::uint32_t operation = in.word();
    switch (operation) {
      case sequence:
        in.skip(sequence_size);
        break;
      case putfh:
        in.skip(padded(in.word()));
        break;
      case getattr:
        in.skip(in.word() * word_size);
        break;
      case getfh:
      case putpubfh:
      case putrootfh:
      case restorefh:
      case savefh:
        break;
      default:
        return operation >= first_known && operation <= last_known
                   ? static_cast<std::uint16_t>(operation)
                   : 0;
    }
    found = found == getattr ? found : operation;
  }
  return static_cast<std::uint16_t>(found);
}

}  // namespace rpcrdma::binding
