// Why a stream is terminated (RFC 5040, section 4.8).
#pragma once

#include <vector>

#include "base/bytes.hpp"
#include "base/error.hpp"

namespace rpcrdma::fabric::iwarp {

/// Layer, error type and code, as they stand in a Terminate's first two bytes.
enum class Cause : std::uint16_t {
  local_catastrophe = 0x0000,
  read_bad_stag = 0x0100,
  read_out_of_bounds = 0x0101,
  no_access_right = 0x0102,
  read_offset_wraps = 0x0104,
  cannot_invalidate = 0x0109,
  bad_rdmap_version = 0x0205,
  bad_opcode = 0x0206,
  too_many_reads = 0x0207,
  bad_read_request = 0x02ff,
  bad_stag = 0x1100,
  out_of_bounds = 0x1101,
  offset_wraps = 0x1103,
  bad_tagged_version = 0x1104,
  bad_queue = 0x1201,
  no_receive = 0x1202,
  bad_msn = 0x1203,
  bad_message_offset = 0x1204,
  too_long = 0x1205,
  bad_untagged_version = 0x1206,
  bad_crc = 0x2002,
  bad_length = 0x2003,
  ird_too_small = 0x2006,
  no_matching_rtr = 0x2007,
};

/// An error of the peer's, with the Terminate that reports it.
class Violation : public Failure {
 public:
  /// `header` is the offending FPDU's, and `request` its Read Request; either may be empty.
  explicit Violation(Cause cause, Bytes header = {}, Bytes request = {});

  [[nodiscard]] Bytes terminate() const { return terminate_; }

 private:
  std::vector<std::byte> terminate_;
};

/// What the peer's Terminate says.
Error terminated_by_peer(Bytes payload);

}  // namespace rpcrdma::fabric::iwarp
