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
  MutableBytes begin(FpduView fpdu);
  /// The payload, of `size` bytes, is in place and its CRC is right. True if that completes a Send.
  bool end(FpduView fpdu, std::size_t size, Completion& completion);

  [[nodiscard]] std::optional<std::uint64_t> oldest_read() const;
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
    std::uint32_t size = 0;

    [[nodiscard]] MutableBytes room_in(MutableBytes buffer, FpduView fpdu) const;
    void check_order(FpduView fpdu) const;
    /// Returns the size of the message so far.
    std::size_t add(std::size_t more, bool is_last);
  };

  [[nodiscard]] MutableBytes room_for_tagged(FpduView fpdu) const;
  [[nodiscard]] MutableBytes room_for_write(FpduView fpdu) const;
  [[nodiscard]] MutableBytes room_for_response(FpduView fpdu) const;
  MutableBytes room_for_request_or_terminate(FpduView fpdu);
  void end_other_than_send(FpduView fpdu);
  void serve_read(FpduView fpdu, Bytes request);
  Handle invalidate(FpduView fpdu);

  Inbound& inbound(Queue queue) { return queues_[raw(queue)]; }

  bool heard_ = false;
  bool send_rtr_ = false;
  std::uint32_t last_sink_ = 0;
  std::array<Inbound, 3> queues_{};
  Ring<MutableBytes> receives_;
  Ring<Read> reads_;
  StagTable& stags_;
  Transmitter& transmitter_;
  ReadRequest::Encoded read_request_{};
  std::array<std::byte, 128> terminate_{};
};

}  // namespace rpcrdma::fabric::iwarp
