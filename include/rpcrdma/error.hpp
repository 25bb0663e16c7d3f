#pragma once

#include <cerrno>
#include <system_error>
#include <type_traits>

namespace rpcrdma {

/// The values are those of errno, so the C interface reports the same errors negated, and each
/// compares equal to its std::errc. Other errno values come from the system unchanged.
enum class Errc : int {
  invalid_argument = EINVAL,
  unknown_host = ENXIO,
  no_device = ENODEV,
  refused = ECONNREFUSED,
  rejected = ECONNABORTED,
  protocol_violation = EPROTO,
  connection_lost = ECONNRESET,
  not_connected = ENOTCONN,
  timed_out = ETIMEDOUT,
  cancelled = ECANCELED,
  too_big = EMSGSIZE,
  duplicate_xid = EALREADY,
  err_vers = EPROTONOSUPPORT,
  err_chunk = EREMOTEIO,
  bad_reply = EBADMSG,
  locked_memory = ENOBUFS,
};

[[gnu::visibility("default")]] const std::error_category& error_category() noexcept;

inline std::error_code make_error_code(Errc code) noexcept {
  return {static_cast<int>(code), error_category()};
}

}  // namespace rpcrdma

template <>
struct std::is_error_code_enum<rpcrdma::Errc> : std::true_type {};
