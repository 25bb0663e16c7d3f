// What an FPDU holds: MPA's length, DDP's header (RFC 5041, section 4) and RDMAP's (RFC 5040,
// section 4), then payload, padding and CRC.
#pragma once

#include <array>

#include "base/bytes.hpp"
#include "base/types.hpp"

namespace rpcrdma::fabric::iwarp {

enum class Operation : std::uint8_t {
  write = 0,
  read_request = 1,
  read_response = 2,
  send = 3,
  send_invalidate = 4,
  send_solicited = 5,
  send_solicited_invalidate = 6,
  terminate = 7,
};

enum class Queue : std::uint32_t { send = 0, read_request = 1, terminate = 2 };

constexpr bool is_tagged(Operation operation) {
  return operation == Operation::write || operation == Operation::read_response;
}

constexpr Queue queue_of(Operation operation) {
  if (operation == Operation::read_request) {
    return Queue::read_request;
  }
  return operation == Operation::terminate ? Queue::terminate : Queue::send;
}

inline constexpr std::size_t length_size = 2;
inline constexpr std::size_t crc_size = 4;
/// These two include MPA's length field.
inline constexpr std::size_t tagged_header_size = 16;
inline constexpr std::size_t untagged_header_size = 20;
/// RFC 5044, section 3, allows a DDP segment of 64768 bytes.
inline constexpr std::size_t max_fpdu_size = 64772;

constexpr std::size_t header_size(bool tagged) {
  return tagged ? tagged_header_size : untagged_header_size;
}

/// Both headers are whole words, so the payload alone decides the padding.
constexpr std::size_t trailer_size(std::size_t payload) {
  return padded(payload) - payload + crc_size;
}

struct FpduHeader {
  static constexpr unsigned tagged_flag = 0x80;
  static constexpr unsigned last_flag = 0x40;

  Operation operation = Operation::send;
  bool tagged = false;
  bool last = true;
  std::uint8_t ddp_version = 1;
  std::uint8_t rdmap_version = 1;
  std::size_t payload_size = 0;
  /// The target of a tagged message, or what an untagged one invalidates.
  Handle stag{};
  /// The tagged offset, or the offset in an untagged message.
  std::uint64_t offset = 0;
  Queue queue = Queue::send;
  std::uint32_t msn = 0;

  void encode(MutableBytes out) const {
    store(out, 0, static_cast<std::uint16_t>(header_size(tagged) - length_size + payload_size));
    out[2] =
        static_cast<std::byte>((tagged ? tagged_flag : 0) | (last ? last_flag : 0) | ddp_version);
    out[3] = static_cast<std::byte>(rdmap_version << 6 | raw(operation));
    store(out, 4, raw(stag));
    if (tagged) {
      store(out, 8, offset);
    } else {
      store(out, 8, raw(queue));
      store(out, 12, msn);
      store(out, 16, static_cast<std::uint32_t>(offset));
    }
  }

  /// Takes the first three bytes of an FPDU.
  static bool starts_tagged(Bytes in) { return (load<std::uint8_t>(in, 2) & tagged_flag) != 0; }

  /// `in` holds the whole header, and its length field covers it.
  static FpduHeader decode(Bytes in) {
    const auto ddp = load<std::uint8_t>(in, 2);
    const auto rdmap = load<std::uint8_t>(in, 3);
    const bool tagged = starts_tagged(in);
    return {.operation = static_cast<Operation>(rdmap & 0x0f),
            .tagged = tagged,
            .last = (ddp & last_flag) != 0,
            .ddp_version = static_cast<std::uint8_t>(ddp & 0x03),
            .rdmap_version = static_cast<std::uint8_t>(rdmap >> 6),
            .payload_size = load<std::uint16_t>(in) + length_size - header_size(tagged),
            .stag = Handle{load<std::uint32_t>(in, 4)},
            .offset = tagged ? load<std::uint64_t>(in, 8) : load<std::uint32_t>(in, 16),
            .queue = tagged ? Queue::send : Queue{load<std::uint32_t>(in, 8)},
            .msn = tagged ? 0 : load<std::uint32_t>(in, 12)};
  }
};

/// The payload of a Read Request (RFC 5040, section 4.4).
struct ReadRequest {
  using Encoded = std::array<std::byte, 28>;

  Handle sink{};
  std::uint64_t sink_offset = 0;
  Segment source;

  [[nodiscard]] Encoded encode() const {
    Encoded out{};
    store(out, 0, raw(sink));
    store(out, 4, sink_offset);
    store(out, 12, raw(source.length));
    store(out, 16, raw(source.handle));
    store(out, 20, source.offset);
    return out;
  }

  static ReadRequest decode(Bytes in) {
    return {.sink = Handle{load<std::uint32_t>(in)},
            .sink_offset = load<std::uint64_t>(in, 4),
            .source = {.handle = Handle{load<std::uint32_t>(in, 16)},
                       .length = Length{load<std::uint32_t>(in, 12)},
                       .offset = load<std::uint64_t>(in, 20)}};
  }
};

}  // namespace rpcrdma::fabric::iwarp
