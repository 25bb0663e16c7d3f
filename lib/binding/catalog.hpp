#pragma once

#include <rpcrdma/transport.h>

#include <array>
#include <list>

#include "binding/layout.hpp"
#include "wire/rpc.hpp"

namespace rpcrdma::binding {

/// The built-in bindings, and those that a user has described.
class Catalog {
 public:
  /// Takes precedence over a built-in binding. Throws Failure.
  void describe(const rpcrdma_program& description);

  /// Null if the call's body cannot be read. Otherwise valid for as long as the catalog.
  [[nodiscard]] const Procedure* find(const wire::RpcCall& call) const;

  /// For a whole call whose RPC header is sound.
  [[nodiscard]] rpcrdma_resend resend_kind(Bytes message) const;

 private:
  /// The program, version, procedure and protection.
  using Key = std::array<std::uint32_t, 4>;
  static constexpr Key no_key{0, 0, 0, UINT32_MAX};

  [[nodiscard]] const Procedure* look_up(const wire::RpcCall& call) const;

  std::list<Program> described_;
  // Calls come in runs. A catalog belongs to one loop, so this needs no lock.
  mutable Key last_key_ = no_key;
  mutable const Procedure* last_found_ = nullptr;
};

/// Whether a call makes, or needs, state that a server keeps with the connection: a context of
/// RPCSEC_GSS, or the back channel of an NFSv4.1 session.
bool is_tied_to_connection(const Gather& message);

/// Whether the caller expects to resend a call that gets no reply, so that RDMA_ERROR would turn
/// a passing loss into a failure.
bool caller_resends(const wire::RpcCall& call);

}  // namespace rpcrdma::binding
