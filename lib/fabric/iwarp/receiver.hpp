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
  Receiver(int socket, Placer& placer) : socket_(socket), placer_(placer) {}

  /// Before the first pump(), once both ends know whether there are CRCs.
  void open(bool crc);
  /// Fills the front of `out` with completed Receives. `count` goes from 0 to their number, also
  /// when it throws Failure. True if any bytes moved.
  bool pump(std::span<Completion> out, std::size_t& count);
  /// Once pump() has emptied the socket, it reads again only after this.
  void expect_input() { is_dry_ = false; }
  /// Whether a Write to that buffer is partly in place.
  [[nodiscard]] bool writes_to(Handle stag) const;
  /// The rest of the present payload goes to the new place.
  void follow(const Move& move) { room_ = move(room_); }

 private:
  static constexpr std::size_t buffer_size = batch_size;
  /// A trailer, a header and a short Send.
  static constexpr std::size_t min_lookahead = 512;

  void parse(std::span<Completion> out, std::size_t& count);
  void begin_partial(FpduView fpdu);
  [[nodiscard]] bool has_long_trailer() const;
  /// True if that completes a Send.
  bool end_long(Completion& completion);
  void placed(std::size_t size);

  /// False if the socket had nothing.
  bool read();
  ssize_t read_in_place(MutableBytes ahead);

  int socket_;
  bool crc_on_ = false;
  bool is_dry_ = false;
  /// Amid a long payload, the last read found nothing.
  bool has_overtaken_ = false;
  /// A long FPDU has begun, and the last three members describe it.
  bool is_in_long_ = false;
  Placer& placer_;
  std::unique_ptr<std::array<std::byte, buffer_size>> buffer_;
  /// The part of the buffer that has been read but not parsed.
  Bytes unparsed_;
  /// How much to read beyond the present payload. Bulk data that is read ahead has to be copied.
  std::size_t lookahead_ = min_lookahead;

  MutableBytes room_;
  std::array<std::byte, untagged_header_size> header_{};
  Crc32c crc_;
};

}  // namespace rpcrdma::fabric::iwarp
