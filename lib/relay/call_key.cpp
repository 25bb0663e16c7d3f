#include "relay/call_key.hpp"

#include <xxhash.h>

#include <algorithm>

#include "wire/xdr.hpp"

namespace rpcrdma::relay {
namespace {

std::uint64_t user_of(std::uint32_t flavor, Bytes credential) {
  constexpr std::uint32_t auth_sys = 1;
  // RFC 5531, appendix A. A client may make a new stamp for each transmission.
  wire::Reader in(credential);
  const auto [stamp, name_size] = in.words<2>();
  in.skip(padded(name_size));
  const std::uint64_t uid_and_gid = in.hyper();
  return flavor == auth_sys && in.ok() ? uid_and_gid
                                       : ::XXH3_64bits(credential.data(), credential.size());
}

}  // namespace

Origin::Origin(const rpcrdma_info& accepted)
    : name(std::to_array(accepted.identity)),
      is_identity(std::ranges::any_of(name, [](std::uint8_t byte) { return byte != 0; })) {
  if (!is_identity) {
    name = Address(accepted.peer).octets();
  }
}

CallKey CallKey::of(const Origin& origin, const rpcrdma_request& request, rpcrdma_resend kind) {
  CallKey key{.xid = Xid{request.xid},
              .origin = origin,
              .program = request.program,
              .version = request.version,
              .procedure = request.procedure,
              .is_gss = kind == RPCRDMA_RESEND_GSS};
  if (key.is_gss) {
    return key;
  }
  // The library hands out only calls with a whole header.
  const Bytes call(static_cast<const std::byte*>(request.data), request.size);
  key.flavor = load<std::uint32_t>(call, 6 * word_size);
  key.user =
      user_of(key.flavor, call.subspan(8 * word_size, load<std::uint32_t>(call, 7 * word_size)));
  const Bytes arguments = call.subspan(request.arguments);
  const XXH128_hash_t digest = ::XXH3_128bits(arguments.data(), arguments.size());
  key.arguments_digest = {digest.high64, digest.low64};
  return key;
}

}  // namespace rpcrdma::relay
