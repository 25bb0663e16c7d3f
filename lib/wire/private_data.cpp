#include "wire/private_data.hpp"

namespace rpcrdma::wire {
namespace {

constexpr std::uint32_t format_identifier = 0xf6ab0e18;
constexpr std::byte format_version{1};
constexpr std::byte remote_invalidation_flag{0x01};

std::byte encode_size(std::size_t size) {
  return static_cast<std::byte>(size / kib - 1);
}

std::size_t decode_size(std::byte size) {
  return (std::to_integer<std::size_t>(size) + 1) * kib;
}

}  // namespace

std::array<std::byte, 8> PrivateData::encode() const {
  std::array<std::byte, 8> out{};
  store(out, 0, format_identifier);
  out[4] = format_version;
  out[5] = remote_invalidation ? remote_invalidation_flag : std::byte{};
  out[6] = encode_size(send_size);
  out[7] = encode_size(receive_size);
  return out;
}

PrivateData PrivateData::decode(Bytes bytes) {
  // Lower layers may put data of their own first (section 5.2).
  for (; bytes.size() >= 8; bytes = bytes.subspan(1)) {
    if (load<std::uint32_t>(bytes) == format_identifier && bytes[4] == format_version) {
      return {.remote_invalidation = (bytes[5] & remote_invalidation_flag) != std::byte{},
              .send_size = decode_size(bytes[6]),
              .receive_size = decode_size(bytes[7])};
    }
  }
  return {};
}

}  // namespace rpcrdma::wire
