// On a stream, a message is a record: fragments that each start with a mark (RFC 5531, section 11).
#pragma once

#include "base/bytes.hpp"

namespace rpcrdma::relay {

inline constexpr std::size_t mark_size = word_size;
/// The other bits of a mark are the fragment's length.
inline constexpr std::uint32_t last_fragment = 0x8000'0000;

}  // namespace rpcrdma::relay
