// As much of the RPC header (RFC 5531, section 9) as a transport has to know.
#pragma once

#include <array>
#include <optional>

#include "base/types.hpp"
#include "wire/xdr.hpp"

namespace rpcrdma::wire {

inline constexpr std::uint32_t rpc_version = 2;
inline constexpr std::size_t max_auth_size = 400;
/// An accepted reply up to its results, with the largest verifier.
inline constexpr std::size_t max_reply_header_size = 6 * word_size + max_auth_size;

enum class MessageType : std::uint32_t { call = 0, reply = 1 };

/// How RPCSEC_GSS (RFC 2203) bears on a call.
enum class Protection : std::uint32_t {
  none,
  authentication,
  /// Integrity, privacy or a control message: the body is not the procedure's own XDR, and
  /// nothing may be reduced (RFC 8166, section 8.2.2).
  wrapped,
};

struct RpcCall {
  Xid xid{};
  std::uint32_t rpc_version = 0;
  std::uint32_t program = 0;
  std::uint32_t version = 0;
  std::uint32_t procedure = 0;
  Protection protection = Protection::none;
};

/// The type of a message, if it is long enough to have one and starts with `xid`.
std::optional<MessageType> peek_type(Bytes message, Xid xid);
bool starts_as(Bytes message, Xid xid, MessageType type);
bool is_reply(const Gather& message, Xid xid);

/// Leaves `in` at the arguments. False if that is no whole call header of RPC version 2.
bool read_call(Reader& in, RpcCall& call);
/// The same, but it returns where the arguments start, or 0. `call` gets what there is of it.
std::size_t find_arguments(Bytes message, RpcCall& call);
std::size_t find_arguments(const Gather& message, RpcCall& call);

/// A digest of whose call it is: its credential, without what changes from call to call. Never 0.
std::size_t digest_caller(const Gather& call);

/// Leaves `in` at the results. False unless the call was accepted and succeeded.
bool read_success(Reader& in);
/// The same, but it returns where the results start, or 0.
std::size_t find_results(Bytes reply);

/// A call of procedure 0, without credentials.
using NullCall = std::array<std::byte, 10 * word_size>;
NullCall null_call(Xid xid, std::uint32_t program, std::uint32_t version);

/// The replies that a transport gives by itself.
using ShortReply = std::array<std::byte, 6 * word_size>;
ShortReply garbage_args_reply(Xid xid);
ShortReply rpc_mismatch_reply(Xid xid);

}  // namespace rpcrdma::wire
