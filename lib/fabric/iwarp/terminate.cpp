#include "fabric/iwarp/terminate.hpp"

#include <fmt/format.h>

#include "base/types.hpp"

namespace rpcrdma::fabric::iwarp {
namespace {

std::string_view words_for(Cause cause) {
  switch (cause) {
    case Cause::local_catastrophe:
      return "a local error";
    case Cause::read_bad_stag:
    case Cause::bad_stag:
      return "an STag that is not valid, perhaps that of a call that was given up";
    case Cause::read_out_of_bounds:
    case Cause::read_offset_wraps:
    case Cause::out_of_bounds:
    case Cause::offset_wraps:
      return "an access outside the memory that was offered";
    case Cause::no_access_right:
      return "an access in the wrong direction";
    case Cause::cannot_invalidate:
      return "an STag that cannot be invalidated";
    case Cause::bad_rdmap_version:
    case Cause::bad_tagged_version:
    case Cause::bad_untagged_version:
      return "an unknown DDP or RDMAP version";
    case Cause::bad_opcode:
    case Cause::bad_queue:
      return "an unexpected kind of message";
    case Cause::too_many_reads:
    case Cause::ird_too_small:
      return "more Reads than were agreed";
    case Cause::no_matching_rtr:
      return "no kind of ready-to-receive message that both ends have";
    case Cause::bad_read_request:
      return "a malformed Read Request";
    case Cause::no_receive:
      return "a Send without a credit";
    case Cause::bad_msn:
    case Cause::bad_message_offset:
      return "a segment out of order";
    case Cause::too_long:
      return "a Send over the inline threshold";
    case Cause::bad_crc:
      return "a wrong CRC: bytes were damaged on the way";
    case Cause::bad_length:
      return "an FPDU shorter than its header";
  }
  return "an error";
}

std::string describe(Cause cause) {
  const unsigned value = raw(cause);
  return fmt::format("{} (Terminate {}/{}/{:#04x})", words_for(cause), value >> 12,
                     value >> 8 & 0x0f, value & 0xff);
}

}  // namespace

Violation::Violation(Cause cause, Bytes header, Bytes request)
    : Failure(Errc::protocol_violation, "the peer sent " + describe(cause)), terminate_(4) {
  constexpr std::byte has_length_and_header{0xc0};
  constexpr std::byte has_read_request{0x20};
  store(terminate_, 0, raw(cause));
  terminate_[2] = (header.empty() ? std::byte{} : has_length_and_header) |
                  (request.empty() ? std::byte{} : has_read_request);
  for (const Bytes part : {header, request}) {
    terminate_.insert(terminate_.end(), part.begin(), part.end());
  }
}

Error terminated_by_peer(Bytes payload) {
  const Cause cause =
      payload.size() < 2 ? Cause::local_catastrophe : Cause{load<std::uint16_t>(payload)};
  return {Errc::connection_lost, "the peer ended the connection, reporting " + describe(cause)};
}

}  // namespace rpcrdma::fabric::iwarp
