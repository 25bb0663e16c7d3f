#pragma once

#include <rpcrdma/tirpc.h>

#include <array>
#include <map>
#include <memory>
#include <span>
#include <string>

namespace rpcrdma::test {

struct DestroyClient {
  void operator()(CLIENT* client) const {
    auth_destroy(client->cl_auth);
    clnt_destroy(client);
  }
};
using ClientHandle = std::unique_ptr<CLIENT, DestroyClient>;

/// libtirpc wants every XDR routine in this type.
template <typename Routine>
xdrproc_t xdr_proc(Routine* routine) {
  return reinterpret_cast<xdrproc_t>(reinterpret_cast<void (*)()>(routine));
}

/// Its netid, with "rdma" for "tcp" if its descriptor is no socket.
inline std::string transport_of(const SVCXPRT* xprt) {
  std::string netid = xprt->xp_netid != nullptr ? xprt->xp_netid : "none";
  int type = 0;
  socklen_t size = sizeof type;
  const bool is_socket = ::getsockopt(xprt->xp_fd, SOL_SOCKET, SO_TYPE, &type, &size) == 0;
  return !is_socket && netid.starts_with("tcp") ? netid.replace(0, 3, "rdma") : netid;
}

inline bool_t xdr_failure(XDR* /*xdr*/, void* /*value*/) {
  return FALSE;
}

/// Of a CLIENT or an SVCXPRT, with the sum of all bounces as "bounced".
template <typename Handle>
std::map<std::string, std::uint64_t> counters_of(Handle* handle) {
  std::array<rpcrdma_counter, 128> all{};
  std::map<std::string, std::uint64_t> counters;
  std::size_t count = 0;
  if constexpr (std::is_same_v<Handle, CLIENT>) {
    count = rpcrdma_clnt_counters(handle, all.data(), all.size());
  } else {
    count = rpcrdma_svc_counters(handle, all.data(), all.size());
  }
  for (const auto& [name, value] : std::span(all).first(count)) {
    counters[name] = value;
    counters["bounced"] += std::string_view(name).starts_with("bounced") ? value : 0;
  }
  return counters;
}

}  // namespace rpcrdma::test
