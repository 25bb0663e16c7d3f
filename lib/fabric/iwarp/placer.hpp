// DDP and RDMAP on the receiving side: says where each segment's payload goes, and acts on whole
// messages. Every check that fails throws Violation.
#pragma once

#include "fabric/fabric.hpp"
#include "fabric/iwarp/stag_table.hpp"
#include "fabric/iwarp/terminate.hpp"
#include "fabric/iwarp/transmitter.hpp"

namespace rpcrdma::fabric::iwarp {

class Placer {
 public:
  Placer(StagTable& stags, Transmitter& transmitter) : stags_(stags), transmitter_(transmitter) {}

  void post_receive(MutableBytes buffer) { receives_.push_back(buffer); }
  /// Returns the sink STag for a Read into `sink`. It is good for nothing but the Response.
  Handle post_read(MutableBytes sink, std::uint64_t work);
  /// The peer's first message is an empty Send that only says that it is ready (RFC 6581).
  void expect_send_rtr() { send_rtr_ = true; }

  /// Checks a segment's header, and returns room for exactly its payload.
  MutableBytes begin(Bytes header);
  /// The payload is in place and its CRC is right. True if that completes a Send.
  bool end(Completion& completion);

  [[nodiscard]] const FpduHeader& header() const { return header_; }
  [[nodiscard]] std::optional<std::uint64_t> oldest_read() const;
  [[nodiscard]] bool writes_to(Handle stag) const {
    return placing_ && header_.operation == Operation::write && header_.stag == stag;
  }
  [[nodiscard]] bool has_heard() const { return heard_; }

 private:
  struct Read {
    MutableBytes sink;
    Handle stag{};
    std::uint64_t work = 0;
    std::size_t placed = 0;
  };

  /// The message that an untagged queue expects next, and how much of it is here.
  struct Inbound {
    std::uint32_t msn = 1;
    std::size_t size = 0;
  };

  [[noreturn]] void refuse(Cause cause, Bytes request = {}) const;
  [[nodiscard]] MutableBytes room_for_write() const;
  [[nodiscard]] MutableBytes room_for_response() const;
  MutableBytes room_for_untagged();
  void end_response();
  void serve_read(Bytes request);
  void end_send(std::size_t size, Completion& completion);

  StagTable& stags_;
  Transmitter& transmitter_;
  Ring<MutableBytes> receives_;
  Ring<Read> reads_;
  std::uint32_t last_sink_ = 0;
  std::array<Inbound, 3> queues_{};
  ReadRequest::Encoded read_request_{};
  std::array<std::byte, 128> terminate_{};

  FpduHeader header_;
  std::array<std::byte, untagged_header_size> encoded_header_{};
  bool placing_ = false;
  bool heard_ = false;
  bool send_rtr_ = false;
};

}  // namespace rpcrdma::fabric::iwarp
