#include "wire/private_data.hpp"

namespace rpcrdma::wire {
namespace {

constexpr std::uint32_t format_identifier = 0xf6ab0e18;
constexpr std::byte format_version{1};
constexpr std::byte remote_invalidation_flag{0x01};
constexpr std::size_t message_size = 8;

constexpr std::uint32_t block_identifier = 0x72'64'6d'78;  // "rdmx"
constexpr std::byte block_version{1};
constexpr std::size_t block_size = 8;
/// The client, the path, the TCP port, and the generation.
constexpr std::size_t identity_size = 28;

std::byte encode_size(std::size_t size) {
  return static_cast<std::byte>(size / kib - 1);
}

std::size_t decode_size(std::byte size) {
  return (std::to_integer<std::size_t>(size) + 1) * kib;
}

void decode_block(Bytes block, PrivateData& out) {
  if (block.size() < block_size || load<std::uint32_t>(block) != block_identifier ||
      block[4] != block_version) {
    return;
  }
  out.features = Features{load<std::uint16_t>(block, 6)};
  const Bytes fields = block.subspan(block_size);
  if (has(out.features, Features::identity) && fields.size() >= identity_size) {
    Identity identity{.path = load<std::uint16_t>(fields, 16),
                      .generation = load<std::uint64_t>(fields, 20),
                      .tcp_port = load<std::uint16_t>(fields, 18)};
    copy(fields.first(identity.client.size()), identity.client);
    // InfiniBand pads a server's block, and that of a client without an identity, with zeroes.
    if (identity.client != Identity().client) {
      out.identity = identity;
    }
  }
}

}  // namespace

std::vector<std::byte> PrivateData::encode() const {
  std::vector<std::byte> out(message_size + (features != Features::none ? block_size : 0) +
                             (identity ? identity_size : 0));
  store(out, 0, format_identifier);
  out[4] = format_version;
  out[5] = remote_invalidation ? remote_invalidation_flag : std::byte{};
  out[6] = encode_size(send_size);
  out[7] = encode_size(receive_size);
  if (const MutableBytes block = MutableBytes(out).subspan(message_size); !block.empty()) {
    store(block, 0, block_identifier);
    block[4] = block_version;
    store(block, 6, raw(features));
  }
  if (identity) {
    const MutableBytes fields = MutableBytes(out).last(identity_size);
    copy(identity->client, fields);
    store(fields, 16, identity->path);
    store(fields, 18, identity->tcp_port);
    store(fields, 20, identity->generation);
  }
  return out;
}

PrivateData PrivateData::decode(Bytes bytes) {
  // Lower layers may put data of their own first (section 5.2).
  for (; bytes.size() >= message_size; bytes = bytes.subspan(1)) {
    if (load<std::uint32_t>(bytes) == format_identifier && bytes[4] == format_version) {
      PrivateData out{.remote_invalidation = (bytes[5] & remote_invalidation_flag) != std::byte{},
                      .send_size = decode_size(bytes[6]),
                      .receive_size = decode_size(bytes[7])};
      decode_block(bytes.subspan(message_size), out);
      return out;
    }
  }
  return {};
}

}  // namespace rpcrdma::wire
