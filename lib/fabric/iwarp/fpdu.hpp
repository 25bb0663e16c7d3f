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

constexpr bool is_send(Operation operation) {
  return operation >= Operation::send && operation <= Operation::send_solicited_invalidate;
}

constexpr Queue queue_of(Operation operation) {
  if (operation == Operation::read_request) {
    return Queue::read_request;
  }
  return operation == Operation::terminate ? Queue::terminate : Queue::send;
}

/// How much of short FPDUs one end writes at once, and the other reads: five WRITEs of 4 KiB. Each
/// connection keeps a buffer of this size for each direction.
inline constexpr std::size_t batch_size = 22 * kib;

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

// The control field: DDP's byte, and then RDMAP's.
inline constexpr std::uint16_t tagged_flag = 0x8000;
inline constexpr std::uint16_t last_flag = 0x4000;
inline constexpr std::uint16_t ddp_version_mask = 0x0300;
inline constexpr std::uint16_t rdmap_version_mask = 0x00c0;
inline constexpr std::uint16_t versions_1 = 0x0140;
inline constexpr std::uint16_t operation_mask = 0x000f;

/// A header to be sent.
struct FpduHeader {
  Operation operation = Operation::send;
  bool tagged = false;
  bool last = true;
  /// The target of a tagged message, or what an untagged one invalidates.
  Handle stag{};
  /// The tagged offset, or the offset in an untagged message.
  std::uint64_t offset = 0;
  Queue queue = Queue::send;
  std::uint32_t msn = 0;

  void encode(MutableBytes out, std::size_t payload_size) const {
    const auto length =
        static_cast<std::uint32_t>(header_size(tagged) - length_size + payload_size);
    const std::uint32_t flags = (tagged ? tagged_flag : 0) | (last ? last_flag : 0);
    store(out, 0, length << 16 | flags | versions_1 | raw(operation));
    store(out, 4, raw(stag));
    if (tagged) {
      store(out, 8, offset);
    } else {
      store(out, 8, raw(queue));
      store(out, 12, msn);
      store(out, 16, static_cast<std::uint32_t>(offset));
    }
  }
};

/// A header that has been received, read where it lies. Only the length and the control field are
/// there for certain until its reader has checked header_size().
class FpduView {
 public:
  static constexpr std::size_t min_size = 4;

  explicit FpduView(Bytes bytes) : start_(bytes.data()) {}

  /// Of the header and the payload.
  [[nodiscard]] std::size_t length() const { return length_size + field<std::uint16_t>(0); }
  /// With the padding and the CRC.
  [[nodiscard]] std::size_t size() const { return padded(length()) + crc_size; }
  [[nodiscard]] std::size_t header_size() const { return iwarp::header_size(is_tagged()); }
  [[nodiscard]] std::size_t payload_size() const { return length() - header_size(); }
  [[nodiscard]] Bytes header() const { return {start_, header_size()}; }

  [[nodiscard]] bool is_tagged() const { return (ddp() & tagged_flag) != 0; }
  [[nodiscard]] bool is_last() const { return (ddp() & last_flag) != 0; }
  [[nodiscard]] bool has_version_1(unsigned masks) const {
    return (field<std::uint16_t>(2) & masks) == (versions_1 & masks);
  }
  [[nodiscard]] Operation operation() const {
    return static_cast<Operation>(field<std::uint8_t>(3) & operation_mask);
  }
  [[nodiscard]] Handle stag() const { return Handle{field<std::uint32_t>(4)}; }
  [[nodiscard]] std::uint64_t tagged_offset() const { return field<std::uint64_t>(8); }
  [[nodiscard]] Queue queue() const { return Queue{field<std::uint32_t>(8)}; }
  [[nodiscard]] std::uint32_t msn() const { return field<std::uint32_t>(12); }
  [[nodiscard]] std::uint32_t message_offset() const { return field<std::uint32_t>(16); }

 private:
  template <typename T>
  [[nodiscard]] T field(std::size_t offset) const {
    return load<T>({start_, offset + sizeof(T)}, offset);
  }
  [[nodiscard]] unsigned ddp() const { return unsigned{field<std::uint8_t>(2)} << 8; }

  const std::byte* start_;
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
