// Entries under the netids rdma and rdma6 (RFC 5665, section 5.1). libtirpc's own functions know
// neither, and teaching them through /etc/netconfig breaks unrelated programs.
#pragma once

#include <rpc/rpc.h>

#include "base/address.hpp"
#include "base/types.hpp"

namespace rpcrdma::tirpc {

const char* netid_of(int family);
/// What a handle or an SVCXPRT goes by. Programs look it up in /etc/netconfig, and compare it.
const char* tcp_netid_of(int family);

/// The last two numbers of a universal address.
std::optional<std::uint16_t> port_in(std::string_view universal);

/// Without the port.
std::string host_of(const Address& address);

/// Asks `host`'s rpcbind. As there, any version of the program will do if that one is missing.
/// Throws Failure.
Address look_up(const std::string& host, rpcprog_t program, rpcvers_t version);

/// An entry in this host's rpcbind, until it is destroyed or its process calls exit().
class Registration : Immovable {
 public:
  /// Replaces any other for the program, version and netid. Throws Failure.
  Registration(const Address& address, rpcprog_t program, rpcvers_t version);
  ~Registration();

  /// Only that process removes the entry; none does for 0.
  void set_owner(pid_t owner);

  /// Removes all that this process owns. Safe in a signal handler.
  static void withdraw_all();

 private:
  class Change;
  struct Entry;

  Entry* entry_;
};

}  // namespace rpcrdma::tirpc
