// The functions that make a connection-oriented CLIENT.
#include <fmt/format.h>

#include <algorithm>

#include "base/clock.hpp"
#include "preload/preload.hpp"
#include "preload/whereabouts.hpp"
#include "tirpc/client.hpp"
#include "tirpc/rpcbind.hpp"

namespace rpcrdma::preload {
namespace {

using tirpc::Client;

/// What a program has asked for.
struct Wish {
  rpcprog_t program;
  rpcvers_t version;
  const timeval* timeout = nullptr;
  /// The socket that it has brought along.
  int socket = RPC_ANYFD;
  Fallback fallback = Fallback::if_asked;
};

/// Where a handle is to lead.
struct Server {
  const char* host = nullptr;
  int family = AF_UNSPEC;
  const sockaddr* address = nullptr;
};

/// A server that has answered over TCP.
struct Located {
  Address on_tcp;
  Whereabouts told;
  /// Not by rpcbind, which would name another port once the server has restarted.
  bool is_named_by_port;
};

constexpr rpcprog_t nis_program = 100004;

bool is_ip(int family) {
  return family == AF_INET || family == AF_INET6;
}

/// The address family of "tcp" and "tcp6".
std::optional<int> tcp_family(const netconfig* entry) {
  if (entry == nullptr || entry->nc_proto != std::string_view(NC_TCP)) {
    return std::nullopt;
  }
  return entry->nc_protofmly == std::string_view(NC_INET6) ? AF_INET6 : AF_INET;
}

bool is_circuit(const char* nettype) {
  return nettype != nullptr && std::ranges::any_of(std::array{"tcp", "circuit_v", "circuit_n"},
                                                   [nettype](const char* each) {
                                                     return ::strcasecmp(nettype, each) == 0;
                                                   });
}

/// As for libtirpc, the peer of a connected socket counts before `address`. Nothing unless that
/// is TCP.
std::optional<Address> tcp_peer(int socket, const netbuf* address) {
  if (socket != RPC_ANYFD && socket_option(socket, SOL_SOCKET, SO_PROTOCOL) != IPPROTO_TCP) {
    return std::nullopt;
  }
  if (const Address peer = Address::of_peer(socket); is_ip(peer.family())) {
    return peer;
  }
  const auto* given = address != nullptr ? static_cast<const sockaddr*>(address->buf) : nullptr;
  return given != nullptr && is_ip(given->sa_family) ? std::optional(Address(given)) : std::nullopt;
}

Duration connect_timeout(const Wish& wish) {
  using namespace std::chrono_literals;
  const auto timeout = wish.timeout != nullptr ? tirpc::to_duration(*wish.timeout) : std::nullopt;
  return timeout ? std::clamp<Duration>(*timeout, 1ms, 1h) : options().connect_timeout;
}

/// `family` is that of the server, if it is known.
std::string options_for(const Wish& wish, int family) {
  std::string text =
      fmt::format("connect_timeout={}us", connect_timeout(wish) / std::chrono::microseconds(1));
  if (const Address local = Address::of_socket(wish.socket).unmapped();
      is_ip(local.family()) && !local.is_wildcard() && options().bind.empty()) {
    text += ",bind=" + tirpc::host_of(local);
  }
  return text + traffic_class_option(wish.socket, family);
}

std::vector<std::string> hosts_of(const Server& server) {
  if (server.address != nullptr) {
    return {tirpc::host_of(Address(server.address).unmapped())};
  }
  if (server.host == nullptr || *server.host == '\0') {
    throw Failure(Errc::unknown_host, "it names no host");
  }
  if (server.family == AF_UNSPEC) {
    return {server.host};
  }
  std::vector<std::string> hosts;
  for (const Address& each : resolve(server.host, 0)) {
    if (each.family() == server.family) {
      hosts.push_back(tirpc::host_of(each));
    }
  }
  if (hosts.empty()) {
    throw Failure(Errc::unknown_host, fmt::format("{} has no IPv{} address", in_quotes(server.host),
                                                  server.family == AF_INET6 ? 6 : 4));
  }
  return hosts;
}

clnt_stat ping(CLIENT* client) {
  return clnt_call(client, NULLPROC, tirpc::nothing, nullptr, tirpc::nothing, nullptr,
                   (timeval{10, 0}));
}

/// In the order in which libtirpc tries them.
std::vector<Address> addresses_of(const Server& server) {
  if (server.address != nullptr) {
    return {Address(server.address).unmapped()};
  }
  std::vector<Address> all = resolve(hosts_of({.host = server.host}).front(), 0);
  std::erase_if(all, [&server](const Address& each) {
    return server.family != AF_UNSPEC && each.family() != server.family;
  });
  const auto is_ipv4 = [](const Address& each) { return each.family() == AF_INET; };
  std::vector<Address> ordered;
  std::ranges::copy_if(all, std::back_inserter(ordered), is_ipv4);
  std::ranges::remove_copy_if(all, std::back_inserter(ordered), is_ipv4);
  return ordered;
}

/// Asks the server that TCP would reach.
std::optional<Located> locate(const Server& server, const Wish& wish) {
  const Time deadline = read_clock() + connect_timeout(wish);
  for (Address address : addresses_of(server)) {
    const bool is_named_by_port = address.port() != 0;
    if (!is_named_by_port) {
      address = address.with_port(
          ask_for_tcp_port(address, wish.program, wish.version, deadline).value_or(0));
    }
    if (address.port() != 0) {
      const auto told = ask_for_whereabouts(address, wish.program, deadline, wish.socket);
      return told ? std::optional(Located{address, *told, is_named_by_port}) : std::nullopt;
    }
  }
  return std::nullopt;
}

std::unique_ptr<Client> connect_to(const Located& server, const Wish& wish) {
  if (server.told.rdma_port == 0) {
    throw Failure(Errc::refused,
                  fmt::format("the server at {} does not offer it on RDMA; see its log",
                              server.on_tcp.to_string()));
  }
  const std::uint16_t port = options().was_given("port") ? options().port : server.told.rdma_port;
  // `port` is for `addresses`. After a restart, another server may have the RDMA port.
  const std::string text =
      fmt::format("{},port={},tcp_port={}", options_for(wish, server.on_tcp.family()), port,
                  server.is_named_by_port ? server.told.tcp_port : 0);
  auto client = Client::connect(server.on_tcp.with_port(port).to_string().c_str(), wish.program,
                                wish.version, text.c_str());
  client->show_port(server.on_tcp.port());
  return client;
}

/// Whether the user has said how to find the server.
bool is_placed(const Server& server) {
  const bool names_port = server.address != nullptr && Address(server.address).port() != 0;
  return options().was_given("port") || (options().rpcbind && !names_port);
}

std::unique_ptr<Client> connect_to(const Server& server, const Wish& wish) {
  if (const auto located = is_placed(server) ? std::nullopt : locate(server, wish)) {
    return connect_to(*located, wish);
  }
  const std::string text =
      options_for(wish, server.address != nullptr ? Address(server.address).unmapped().family()
                                                  : server.family);
  std::exception_ptr failure;
  for (const std::string& host : hosts_of(server)) {
    try {
      return Client::connect(("[" + host + "]").c_str(), wish.program, wish.version, text.c_str());
    } catch (const Failure&) {
      failure = std::current_exception();
    }
  }
  std::rethrow_exception(failure);
}

/// The port may well be another server's, such as that of the kernel's NFS. A version that no
/// program has shows that, and runs none of the program's procedures.
void try_out(CLIENT* client, rpcvers_t version) {
  rpcvers_t none = UINT32_MAX;
  clnt_control(client, CLSET_VERS, &none);
  const clnt_stat status = ping(client);
  clnt_control(client, CLSET_VERS, &version);
  if (status == RPC_PROGUNAVAIL) {
    throw Failure(Errc::refused, "the server at `port` does not offer it");
  }
  if (status == RPC_CANTSEND || status == RPC_CANTRECV || status == RPC_TIMEDOUT) {
    throw Failure(Errc::connection_lost, rpcrdma_last_error());
  }
}

/// An RDMA handle, or null, or else what `on_tcp` gives.
template <typename OnTcp>
CLIENT* create(const Server& server, const Wish& wish, OnTcp on_tcp) {
  ::pthread_testcancel();
  note_attempt();
  try {
    const tirpc::Uncancellable uncancellable;
    std::unique_ptr<Client> client = connect_to(server, wish);
    if (allows(wish.fallback)) {
      try_out(client->handle(), wish.version);
      client->forget_error();
    }
    if (wish.socket != RPC_ANYFD) {
      client->stand_in_for(wish.socket);
    }
    return client.release()->handle();
  } catch (const std::exception&) {
    tirpc::remember_create_failure();
    if (!falls_back(wish.program, wish.fallback)) {
      return nullptr;
    }
  }
  const PassingThrough passing;
  return on_tcp();
}

/// libnsl makes its look-ups on UDP alone. They move if the server says that it has RDMA.
CLIENT* create_for_nis(const Server& server, const Wish& wish) noexcept {
  const tirpc::Uncancellable uncancellable;
  try {
    if (const auto located = locate(server, wish); located && located->told.rdma_port != 0) {
      note_attempt();
      return connect_to(*located, wish).release()->handle();
    }
  } catch (const std::exception&) {
    tirpc::log_error({}, "NIS stays on UDP", current_error().text);
  }
  return nullptr;
}

template <typename OnTcp>
CLIENT* create_at(const netbuf* address, const Wish& wish, OnTcp on_tcp) {
  const auto peer = moves(wish.program) ? tcp_peer(wish.socket, address) : std::nullopt;
  return peer ? create({.address = peer->get()}, wish, on_tcp) : on_tcp();
}

/// Sets `client` to the highest version from `low` up to its own that the server has.
bool agree_on_version(CLIENT* client, rpcvers_t low, rpcvers_t& version) {
  while (ping(client) != RPC_SUCCESS) {
    rpc_err& error = rpc_createerr.cf_error;
    clnt_geterr(client, &error);
    rpc_createerr.cf_stat = error.re_status;
    if (error.re_status != RPC_PROGVERSMISMATCH || version <= low) {
      return false;
    }
    version = std::min(version - 1, error.re_vers.high);
    if (version < std::max(low, error.re_vers.low)) {
      return false;
    }
    clnt_control(client, CLSET_VERS, &version);
  }
  return true;
}

}  // namespace
}  // namespace rpcrdma::preload

using namespace rpcrdma::preload;  // NOLINT(google-build-using-namespace)

#pragma GCC visibility push(default)

CLIENT* clnt_create_timed(const char* host, rpcprog_t program, rpcvers_t version,
                          const char* nettype, const timeval* timeout) {
  const auto on_tcp = [&] {
    return RPCRDMA_STOCK(clnt_create_timed)(host, program, version, nettype, timeout);
  };
  if (const auto family = rdma_family(nettype)) {
    return create({host, *family}, {program, version, timeout, RPC_ANYFD, Fallback::never}, on_tcp);
  }
  if (program == nis_program && !is_circuit(nettype) && moves(program)) {
    if (CLIENT* client = create_for_nis({host}, {program, version, timeout})) {
      return client;
    }
  }
  if (!is_circuit(nettype)) {
    note_left(program, "its client does not ask for TCP");
  }
  return is_circuit(nettype) && moves(program) ? create({host}, {program, version, timeout}, on_tcp)
                                               : on_tcp();
}

CLIENT* clnt_create(const char* host, rpcprog_t program, rpcvers_t version, const char* nettype) {
  return clnt_create_timed(host, program, version, nettype, nullptr);
}

CLIENT* clnt_create_vers_timed(const char* host, rpcprog_t program, rpcvers_t* agreed,
                               rpcvers_t low, rpcvers_t high, const char* nettype,
                               const timeval* timeout) {
  if (!rdma_family(nettype) && !(is_circuit(nettype) && moves(program))) {
    return RPCRDMA_STOCK(clnt_create_vers_timed)(host, program, agreed, low, high, nettype,
                                                 timeout);
  }
  CLIENT* client = clnt_create_timed(host, program, high, nettype, timeout);
  if (client == nullptr) {
    return nullptr;
  }
  if (!agree_on_version(client, low, high)) {
    clnt_destroy(client);
    return nullptr;
  }
  *agreed = high;
  return client;
}

CLIENT* clnt_create_vers(const char* host, rpcprog_t program, rpcvers_t* agreed, rpcvers_t low,
                         rpcvers_t high, const char* nettype) {
  return clnt_create_vers_timed(host, program, agreed, low, high, nettype, nullptr);
}

CLIENT* clnt_tp_create_timed(const char* host, rpcprog_t program, rpcvers_t version,
                             const netconfig* entry, const timeval* timeout) {
  const auto on_tcp = [&] {
    return RPCRDMA_STOCK(clnt_tp_create_timed)(host, program, version, entry, timeout);
  };
  const auto family = tcp_family(entry);
  return family && moves(program) ? create({host, *family}, {program, version, timeout}, on_tcp)
                                  : on_tcp();
}

CLIENT* clnt_tp_create(const char* host, rpcprog_t program, rpcvers_t version,
                       const netconfig* entry) {
  return clnt_tp_create_timed(host, program, version, entry, nullptr);
}

CLIENT* clnt_tli_create(int socket, const netconfig* entry, netbuf* address, rpcprog_t program,
                        rpcvers_t version, u_int send_size, u_int receive_size) {
  const auto on_tcp = [&] {
    return RPCRDMA_STOCK(clnt_tli_create)(socket, entry, address, program, version, send_size,
                                          receive_size);
  };
  return socket != RPC_ANYFD || tcp_family(entry)
             ? create_at(address, {program, version, nullptr, socket}, on_tcp)
             : on_tcp();
}

CLIENT* clnt_vc_create(int socket, const netbuf* address, rpcprog_t program, rpcvers_t version,
                       u_int send_size, u_int receive_size) {
  return create_at(address, {program, version, nullptr, socket}, [&] {
    return RPCRDMA_STOCK(clnt_vc_create)(socket, address, program, version, send_size,
                                         receive_size);
  });
}

CLIENT* clnttcp_create(sockaddr_in* address, u_long program, u_long version, int* socket,
                       u_int send_size, u_int receive_size) {
  const netbuf where{sizeof *address, sizeof *address, address};
  const Wish wish{static_cast<rpcprog_t>(program), static_cast<rpcvers_t>(version), nullptr,
                  *socket};
  CLIENT* client = create_at(&where, wish, [&] {
    return RPCRDMA_STOCK(clnttcp_create)(address, program, version, socket, send_size,
                                         receive_size);
  });
  if (Client::from(client) != nullptr) {
    clnt_control(client, CLGET_FD, socket);
    if (address->sin_port == 0) {
      sockaddr_storage server{};
      clnt_control(client, CLGET_SERVER_ADDR, &server);
      address->sin_port = htons(rpcrdma::Address(server).port());
    }
  }
  return client;
}

#pragma GCC visibility pop
