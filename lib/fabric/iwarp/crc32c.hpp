#pragma once

#include <isa-l/crc.h>

#include <array>

#include "base/bytes.hpp"

namespace rpcrdma::fabric::iwarp {

/// The CRC of an FPDU (RFC 5044, section 4.4).
class Crc32c {
 public:
  using Field = std::array<std::byte, 4>;

  void add(Bytes bytes) {
    if (!bytes.empty()) {
      sum_ = ::crc32_iscsi(reinterpret_cast<unsigned char*>(writable(bytes).data()),
                           static_cast<int>(bytes.size()), sum_);
    }
  }

  /// Unlike every other field, it is sent least significant byte first.
  [[nodiscard]] Field field() const {
    Field out{};
    store(out, 0, __builtin_bswap32(~sum_));
    return out;
  }

 private:
  std::uint32_t sum_ = UINT32_MAX;
};

}  // namespace rpcrdma::fabric::iwarp
