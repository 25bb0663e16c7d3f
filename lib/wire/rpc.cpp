#include "wire/rpc.hpp"

namespace rpcrdma::wire {
namespace {

constexpr std::uint32_t msg_accepted = 0;
constexpr std::uint32_t msg_denied = 1;
constexpr std::uint32_t success = 0;
constexpr std::uint32_t garbage_args = 4;
constexpr std::uint32_t rpc_mismatch = 0;
constexpr std::uint32_t auth_none = 0;
constexpr std::uint32_t rpcsec_gss = 6;

std::size_t read_auth_size(Reader& in) {
  const std::size_t size = in.word();
  if (size > max_auth_size) {
    in.fail();
  }
  return padded(size);
}

void skip_verifier(Reader& in) {
  in.word();
  in.skip(read_auth_size(in));
}

Protection read_credential(Reader& in) {
  constexpr std::uint32_t gss_data = 0;
  constexpr std::uint32_t service_none = 1;
  constexpr std::size_t gss_fields = 4 * word_size;

  const std::uint32_t flavor = in.word();
  const std::size_t size = read_auth_size(in);
  if (flavor != rpcsec_gss || size < gss_fields) {
    in.skip(size);
    return flavor == rpcsec_gss ? Protection::wrapped : Protection::none;
  }
  in.word();  // version
  const std::uint32_t procedure = in.word();
  in.word();  // sequence number
  const std::uint32_t service = in.word();
  in.skip(size - gss_fields);
  return procedure == gss_data && service == service_none ? Protection::authentication
                                                          : Protection::wrapped;
}

ShortReply short_reply(Xid xid, const std::array<std::uint32_t, 4>& body) {
  ShortReply reply{};
  Writer out(reply);
  out.word(raw(xid));
  out.word(raw(MessageType::reply));
  for (const std::uint32_t word : body) {
    out.word(word);
  }
  return reply;
}

}  // namespace

std::optional<MessageType> peek_type(Bytes message, Xid xid) {
  if (message.size() < 2 * word_size || Xid{load<std::uint32_t>(message)} != xid) {
    return std::nullopt;
  }
  return MessageType{load<std::uint32_t>(message, word_size)};
}

bool read_call(Reader& in, RpcCall& call) {
  call.xid = Xid{in.word()};
  const MessageType type{in.word()};
  call.rpc_version = in.word();
  call.program = in.word();
  call.version = in.word();
  call.procedure = in.word();
  call.protection = read_credential(in);
  skip_verifier(in);
  return in.ok() && type == MessageType::call && call.rpc_version == rpc_version;
}

bool read_success(Reader& in) {
  in.word();  // XID
  if (MessageType{in.word()} != MessageType::reply || in.word() != msg_accepted) {
    return false;
  }
  skip_verifier(in);
  return in.word() == success && in.ok();
}

NullCall null_call(Xid xid, std::uint32_t program, std::uint32_t version) {
  NullCall call{};
  Writer out(call);
  for (const std::uint32_t word :
       {raw(xid), raw(MessageType::call), rpc_version, program, version}) {
    out.word(word);
  }
  return call;
}

ShortReply garbage_args_reply(Xid xid) {
  return short_reply(xid, {msg_accepted, auth_none, 0, garbage_args});
}

ShortReply rpc_mismatch_reply(Xid xid) {
  return short_reply(xid, {msg_denied, rpc_mismatch, rpc_version, rpc_version});
}

}  // namespace rpcrdma::wire
