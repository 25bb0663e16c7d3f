// MPA's start-up frames (RFC 5044, section 7.1), with the enhancements of RFC 6581.
#pragma once

#include <optional>
#include <vector>

#include "base/bytes.hpp"

namespace rpcrdma::fabric::iwarp {

/// How many Read Requests we hold at once, and the most that we send. A power of two, because
/// Linux's siw rounds what it is told up to one.
inline constexpr std::uint16_t read_depth = 128;

struct Enhancements {
  std::uint16_t ird = 0;
  std::uint16_t ord = 0;
  bool peer_to_peer = false;
  /// The kinds of ready-to-receive message.
  bool send_rtr = false;
  bool write_rtr = false;
  bool read_rtr = false;
};

struct StartFrame {
  enum class Kind : bool { request, reply };

  Kind kind = Kind::request;
  bool markers = false;
  bool crc = false;
  bool reject = false;
  std::uint8_t revision = 2;
  std::optional<Enhancements> enhanced{};
  std::vector<std::byte> private_data{};

  [[nodiscard]] std::vector<std::byte> encode() const;

  /// How long a frame is that begins with `start`, as far as that shows yet. Throws Failure as
  /// soon as it cannot be one that we serve.
  static std::size_t measure(Kind kind, Bytes start);
  /// `frame` is as long as measure() says.
  static StartFrame decode(Kind kind, Bytes frame);

  /// How many Reads the sender of this frame lets us have outstanding.
  [[nodiscard]] std::uint16_t reads_allowed() const;
  [[nodiscard]] bool wants_too_many_reads() const;
};

StartFrame make_request(bool crc, Bytes private_data);
StartFrame make_reply(const StartFrame& request, bool crc, Bytes private_data);

}  // namespace rpcrdma::fabric::iwarp
