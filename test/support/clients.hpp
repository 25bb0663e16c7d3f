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

/// With the sum of all bounces as "bounced".
inline std::map<std::string, std::uint64_t> counters_of(CLIENT* client) {
  std::array<rpcrdma_counter, 128> all{};
  std::map<std::string, std::uint64_t> counters;
  for (const auto& [name, value] :
       std::span(all).first(rpcrdma_clnt_counters(client, all.data(), all.size()))) {
    counters[name] = value;
    counters["bounced"] += std::string_view(name).starts_with("bounced") ? value : 0;
  }
  return counters;
}

}  // namespace rpcrdma::test
