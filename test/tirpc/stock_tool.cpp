// Makes a handle in each of libtirpc's ways, and knows nothing of RDMA.
//   stock-tool call WAY HOST ARGUMENT ACTION
//   stock-tool serve WAY ARGUMENT...
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <vector>

#include "base/address.hpp"
#include "stock.h"
#include "support/clients.hpp"

// From rpcgen -m.
extern "C" void stock_3(svc_req* request, SVCXPRT* xprt);

// NOLINTBEGIN(concurrency-mt-unsafe)
namespace rpcrdma::test {
namespace {

using Words = std::vector<std::string>;

void require(bool condition, const char* what) {
  if (!condition) {
    throw std::runtime_error(what);
  }
}

/// The socket that the handle was given or made, if the program can know it.
int known_socket = RPC_ANYSOCK;

/// Most actions exit without destroying their handle, and a leak checker has to find it then.
CLIENT* volatile open_client = nullptr;

auto netconfig_of(const char* netid) {
  return std::unique_ptr<netconfig, decltype(&freenetconfigent)>(getnetconfigent(netid),
                                                                 freenetconfigent);
}

CLIENT* create_at(const std::string& way, const Address& server) {
  sockaddr_storage storage = server.storage();
  netbuf where{sizeof storage, server.size(), &storage};
  if (way == "clnttcp_create") {
    return clnttcp_create(reinterpret_cast<sockaddr_in*>(&storage), STOCK, STOCK_V3, &known_socket,
                          0, 0);
  }
  if (way == "clnt_tli_create") {
    const auto entry = netconfig_of(server.family() == AF_INET6 ? "tcp6" : "tcp");
    return clnt_tli_create(RPC_ANYFD, entry.get(), &where, STOCK, STOCK_V3, 0, 0);
  }
  known_socket = ::socket(server.family(), SOCK_STREAM, 0);
  if (way == "bound") {
    const Address source = resolve("127.0.0.5", 0).front();
    require(::bind(known_socket, source.get(), source.size()) == 0, "bind");
  } else if (way == "marked") {
    const int for_ipv4 = 0x68;
    const int for_ipv6 = 0x88;
    ::setsockopt(known_socket, IPPROTO_IP, IP_TOS, &for_ipv4, sizeof for_ipv4);
    ::setsockopt(known_socket, IPPROTO_IPV6, IPV6_TCLASS, &for_ipv6, sizeof for_ipv6);
  } else if (way == "connected") {
    require(::connect(known_socket, server.get(), server.size()) == 0, "connect");
  }
  return clnt_vc_create(known_socket, &where, STOCK, STOCK_V3, 0, 0);
}

CLIENT* create(const std::string& way, const char* host, const char* how) {
  const timeval timeout{30, 0};
  rpcvers_t version = 0;
  if (way == "clnt_create") {
    return clnt_create(host, STOCK, STOCK_V3, how);
  }
  if (way == "clnt_create_timed") {
    return clnt_create_timed(host, STOCK, STOCK_V3, how, &timeout);
  }
  if (way == "clnt_create_vers" || way == "too_new") {
    CLIENT* client = clnt_create_vers(host, STOCK, &version, way == "too_new" ? 4 : 1, 9, how);
    require(client == nullptr || version == STOCK_V3, "the version is wrong");
    return client;
  }
  if (way == "clnt_tp_create") {
    return clnt_tp_create(host, STOCK, STOCK_V3, netconfig_of(how).get());
  }
  return create_at(way, resolve(host, static_cast<std::uint16_t>(std::stoi(how))).front());
}

template <typename Result>
Result answer(CLIENT* client, const Result* result) {
  require(result != nullptr, clnt_sperror(client, "call"));
  return *result;
}

void say_who(CLIENT* client) {
  char* who = answer(client, stock_who_3(nullptr, client));
  std::puts(who);
  xdr_free(xdr_proc(xdr_wrapstring), static_cast<void*>(&who));
}

void act(CLIENT* client, const std::string& action) {
  u_int size = 8000;
  if (action == "who") {
    say_who(client);
    clnt_destroy(client);
    open_client = nullptr;
    if (known_socket != RPC_ANYSOCK) {
      std::puts(::close(known_socket) == 0 ? "open" : "closed");
    }
  } else if (action == "daemonize") {
    say_who(client);
    require(::daemon(1, 1) == 0, "daemon");
    say_who(client);
  } else if (action == "long_reply") {
    std::printf("%zu\n", std::strlen(answer(client, stock_text_3(&size, client))));
  } else if (action == "one_way") {
    size = 1;
    for (int i = 0; i < 200; ++i) {
      clnt_call(client, STOCK_TEXT, xdr_proc(xdr_u_int), &size, xdr_proc(xdr_void), nullptr,
                timeval{});
    }
  } else if (action == "count") {
    std::printf("%u\n", answer(client, stock_count_3(nullptr, client)));
  } else {
    require((action == "fork" ? stock_fork_3 : stock_leave_3)(nullptr, client) != nullptr,
            "no reply");
  }
}

/// `host`, or `host` and then `,dual` or `,lo`.
SVCXPRT* listen_at(const std::string& where) {
  const Address address = resolve(where.substr(0, where.find(',')), 0).front();
  const int socket = ::socket(address.family(), SOCK_STREAM, 0);
  const int only = where.ends_with(",dual") ? 0 : 1;
  ::setsockopt(socket, IPPROTO_IPV6, IPV6_V6ONLY, &only, sizeof only);
  if (where.ends_with(",lo")) {
    ::setsockopt(socket, SOL_SOCKET, SO_BINDTODEVICE, "lo", 2);
  }
  require(::bind(socket, address.get(), address.size()) == 0 && ::listen(socket, 8) == 0, "bind");
  return svc_vc_create(socket, 0, 0);
}

/// Returns in each of them.
void start_workers() {
  for (int i = 0; i < 3; ++i) {
    if (::fork() == 0) {
      return;
    }
  }
  ::_exit(::wait(nullptr) > 0 ? 0 : 1);
}

void serve(const std::string& way, const Words& arguments) {
  for (const std::string& each : arguments) {
    if (each == "daemonize") {
      if (::fork() != 0) {
        std::exit(0);
      }
    } else if (each == "workers") {
      start_workers();
    } else if (each == "unregister") {
      svc_unregister(STOCK, STOCK_V3);
    } else if (way == "svc_create") {
      require(svc_create(stock_3, STOCK, STOCK_V3, each.c_str()) != 0, "svc_create");
    } else if (way == "svc_tp_create") {
      require(svc_tp_create(stock_3, STOCK, STOCK_V3, netconfig_of(each.c_str()).get()) != nullptr,
              "svc_tp_create");
    } else {
      require(svc_reg(listen_at(each), STOCK, STOCK_V3, stock_3, nullptr) != FALSE, "svc_reg");
    }
  }
  std::puts("ready");
  svc_run();
}

}  // namespace
}  // namespace rpcrdma::test

int main(int argc, char** argv) {
  using namespace rpcrdma::test;  // NOLINT(google-build-using-namespace)
  static_cast<void>(std::setvbuf(stdout, nullptr, _IONBF, 0));
  try {
    const Words words(argv, std::next(argv, argc));
    if (const std::string& way = words.at(2); words.at(1) == "serve") {
      serve(way, {words.begin() + 3, words.end()});
    } else {
      CLIENT* client = create(way, words.at(3).c_str(), words.at(4).c_str());
      require(client != nullptr, clnt_spcreateerror("create"));
      open_client = client;
      act(client, words.at(5));
    }
    return 0;
  } catch (const std::exception& failure) {
    static_cast<void>(std::fprintf(stderr, "%s\n", failure.what()));
    return 1;
  }
}
// NOLINTEND(concurrency-mt-unsafe)
