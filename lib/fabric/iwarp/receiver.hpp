// Finds the FPDUs in the TCP stream and checks their CRCs.
//
// Short FPDUs are read many at a time into a buffer, and checked before anything is placed. The
// payload of a long one is read straight into its destination, with the next header behind it;
// if its CRC then proves wrong, the connection ends before anybody is told of those bytes.
#pragma once

#include "fabric/iwarp/crc32c.hpp"
#include "fabric/iwarp/placer.hpp"

namespace rpcrdma::fabric::iwarp {

class Receiver {
 public:
  Receiver(int socket, bool crc, Placer& placer);

  /// Fills the front of `out` with completed Receives and takes that part off it, also when it
  /// throws Failure. True if any bytes moved.
  bool pump(std::span<Completion>& out);
  /// Once pump() has emptied the socket, it reads again only after this.
  void expect_input() { is_dry_ = false; }
  /// The rest of the present payload goes to the new place.
  void follow(const Move& move) { room_ = move(room_); }

 private:
  static constexpr std::size_t buffer_size = 32 * kib;
  /// A trailer, a header and a short Send.
  static constexpr std::size_t min_lookahead = 512;
  enum class Part : std::uint8_t { header, payload, trailer };

  /// Each is false if it needs more bytes.
  bool parse_header();
  bool parse_payload();
  bool parse_trailer(std::span<Completion>& out);
  bool parse(std::span<Completion>& out);
  void placed(std::size_t size);

  enum class Outcome : std::uint8_t { nothing, all_there_was, maybe_more };
  Outcome read();

  int socket_;
  bool crc_on_;
  Placer& placer_;
  std::unique_ptr<std::array<std::byte, buffer_size>> buffer_;
  /// The part of the buffer that has been read but not parsed.
  Bytes unparsed_;
  /// How much to read beyond the present payload. Bulk data that is read ahead has to be copied.
  std::size_t lookahead_ = min_lookahead;
  bool is_dry_ = false;

  Part part_ = Part::header;
  MutableBytes room_;
  /// Set while the CRC of the present FPDU is being summed.
  std::optional<Crc32c> crc_;
};

}  // namespace rpcrdma::fabric::iwarp
