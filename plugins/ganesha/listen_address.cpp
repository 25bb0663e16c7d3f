#include "ganesha/listen_address.hpp"

#include <fmt/format.h>

#include "base/error.hpp"

namespace rpcrdma::ganesha {
namespace {

/// The wildcard of IPv6 serves IPv4 too.
bool covers(const Address& wide, const Address& narrow) {
  return wide.is_wildcard() ? wide.family() == AF_INET6 || narrow.family() == AF_INET
                            : wide.octets() == narrow.octets();
}

}  // namespace

std::string listen_address(const Address& tcp, bool ipv6_only, const Options& options) {
  const Address limit = tcp.unmapped().with_port(options.port);
  if (limit.is_wildcard() && limit.family() == AF_INET6 && !ipv6_only) {
    return "";  // `bind` decides
  }
  for (const Address& each : resolve(options.bind, options.port)) {
    const Address wanted = each.unmapped();
    if (ipv6_only && wanted.family() != AF_INET6) {
      continue;
    }
    if (covers(limit, wanted)) {
      return wanted.to_string();
    }
    if (covers(wanted, limit)) {
      return limit.to_string();
    }
  }
  throw Failure(Errc::invalid_argument,
                fmt::format("the option `bind` names {}, but Ganesha listens only on {}; change "
                            "one, or Bind_Addr",
                            in_quotes(options.bind), tcp.unmapped().to_string()));
}

}  // namespace rpcrdma::ganesha
