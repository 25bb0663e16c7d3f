// A client asks a server over TCP where it listens on RDMA. docs/extensions.md has the protocol.
#pragma once

#include <rpc/rpc.h>

#include <optional>

#include "base/address.hpp"
#include "base/types.hpp"

namespace rpcrdma::preload {

/// Its one procedure takes a program's number, and gives Whereabouts.
inline constexpr rpcprog_t whereabouts_program = 0x20049000;
inline constexpr rpcvers_t whereabouts_version = 1;
inline constexpr rpcproc_t rdma_port_procedure = 1;

struct Whereabouts {
  /// 0 if the server keeps the program off RDMA.
  std::uint16_t rdma_port = 0;
  /// As the server sees it, which differs where a port is forwarded.
  std::uint16_t tcp_port = 0;
};

bool_t xdr_whereabouts(XDR* xdr, Whereabouts* whereabouts);

/// libtirpc wants every XDR routine in this type.
template <typename Routine>
xdrproc_t as_xdrproc(Routine* routine) {
  return reinterpret_cast<xdrproc_t>(reinterpret_cast<void (*)()>(routine));
}

/// What the host's rpcbind says, if it answers and knows the program.
std::optional<std::uint16_t> ask_for_tcp_port(const Address& host, rpcprog_t program,
                                              rpcvers_t version, Time deadline);

/// Nothing if the server gives no answer. `socket` is used if it is connected, since a server may
/// take only one connection at a time.
std::optional<Whereabouts> ask_for_whereabouts(const Address& server, rpcprog_t program,
                                               Time deadline, int socket = -1);

}  // namespace rpcrdma::preload
