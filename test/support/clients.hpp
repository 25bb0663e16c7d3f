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
