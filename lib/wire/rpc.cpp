#include "wire/rpc.hpp"

#include <boost/container_hash/hash.hpp>

namespace rpcrdma::wire {
namespace {

constexpr std::uint32_t msg_accepted = 0;
constexpr std::uint32_t msg_denied = 1;
constexpr std::uint32_t success = 0;
constexpr std::uint32_t garbage_args = 4;
constexpr std::uint32_t rpc_mismatch = 0;
constexpr std::uint32_t auth_none = 0;
constexpr std::uint32_t auth_sys = 1;
constexpr std::uint32_t rpcsec_gss = 6;

/// Like Reader, for bytes in one piece. It can live in registers.
class FlatReader {
 public:
  explicit FlatReader(Bytes bytes) : bytes_(bytes) {}

  template <std::size_t count>
  std::array<std::uint32_t, count> words() {
    static constexpr std::array<std::byte, count * word_size> zeroes{};
    const std::size_t first = std::exchange(position_, position_ + zeroes.size());
    const Bytes from = ok() ? bytes_.subspan(first) : Bytes(zeroes);
    return [from]<std::size_t... i>(std::index_sequence<i...>) {
      return std::array{load<std::uint32_t>(from, i * word_size)...};
    }(std::make_index_sequence<count>());
  }
  std::uint32_t word() { return words<1>().front(); }
  void skip(std::size_t size) { position_ += size; }
  void fail() { position_ = bytes_.size() + 1; }

  [[nodiscard]] bool ok() const { return position_ <= bytes_.size(); }
  [[nodiscard]] std::size_t position() const { return position_; }

 private:
  Bytes bytes_;
  std::size_t position_ = 0;
};

void skip_auth(auto& in, std::size_t size) {
  if (size == 0) [[likely]] {
    return;
  }
  if (size > max_auth_size) {
    in.fail();
  }
  in.skip(padded(size));
}

Protection read_gss_credential(auto& in, std::size_t size) {
  constexpr std::uint32_t gss_data = 0;
  constexpr std::uint32_t service_none = 1;
  constexpr std::size_t fields = 4;

  if (padded(size) < fields * word_size || size > max_auth_size) {
    skip_auth(in, size);
    return Protection::wrapped;
  }
  const auto [version, procedure, sequence_number, service] = in.template words<fields>();
  in.skip(padded(size) - fields * word_size);
  return procedure == gss_data && service == service_none ? Protection::authentication
                                                          : Protection::wrapped;
}

bool read_call_header(auto& in, RpcCall& call) {
  const auto [xid, type, rpcvers, program, version, procedure, flavor, size] =
      in.template words<8>();
  call = {Xid{xid}, rpcvers, program, version, procedure, Protection::none};
  if (flavor == rpcsec_gss) [[unlikely]] {
    call.protection = read_gss_credential(in, size);
  } else {
    skip_auth(in, size);
  }
  skip_auth(in, in.template words<2>().back());  // the verifier
  return in.ok() && MessageType{type} == MessageType::call && rpcvers == rpc_version;
}

bool read_reply_header(auto& in) {
  const auto [xid, type, status, flavor, size] = in.template words<5>();
  if (MessageType{type} != MessageType::reply || status != msg_accepted) {
    return false;
  }
  skip_auth(in, size);
  return in.word() == success && in.ok();
}

[[gnu::noinline]] std::size_t find_arguments_by_pieces(const auto& message, RpcCall& call) {
  Reader in(message);
  return read_call_header(in, call) ? in.position() : 0;
}

[[gnu::noinline]] bool is_reply_by_pieces(const Gather& message, Xid xid) {
  const auto [first, type] = Reader(message).words<2>();
  return Xid{first} == xid && MessageType{type} == MessageType::reply;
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

bool starts_as(Bytes message, Xid xid, MessageType type) {
  return message.size() >= 2 * word_size && Xid{load<std::uint32_t>(message)} == xid &&
         MessageType{load<std::uint32_t>(message, word_size)} == type;
}

bool is_reply(const Gather& message, Xid xid) {
  return starts_as(message.front(), xid, MessageType::reply) || is_reply_by_pieces(message, xid);
}

bool read_call(Reader& in, RpcCall& call) {
  return read_call_header(in, call);
}

std::size_t find_arguments(Bytes message, RpcCall& call) {
  FlatReader in(message);
  return read_call_header(in, call) ? in.position() : find_arguments_by_pieces(message, call);
}

std::size_t find_arguments(const Gather& message, RpcCall& call) {
  FlatReader in(message.front());
  return read_call_header(in, call) ? in.position() : find_arguments_by_pieces(message, call);
}

std::size_t digest_caller(const Gather& call) {
  Reader in(call);
  const auto [xid, type, rpcvers, program, version, procedure, flavor, size] = in.words<8>();
  // AUTH_SYS starts with a stamp. RPCSEC_GSS has four words before its context's handle.
  const std::size_t varying = flavor == rpcsec_gss ? 4 : std::size_t{flavor == auth_sys};
  in.skip(varying * word_size);
  std::size_t digest = flavor;
  for (std::size_t i = varying; i < padded(size) / word_size && in.ok(); ++i) {
    boost::hash_combine(digest, in.word());
  }
  return digest != 0 ? digest : 1;
}

bool read_success(Reader& in) {
  return read_reply_header(in);
}

std::size_t find_results(Bytes reply) {
  FlatReader in(reply);
  return read_reply_header(in) ? in.position() : 0;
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
