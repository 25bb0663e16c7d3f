// RPCSEC_GSS with a real KDC. These cases are hidden: test_kerberos.py sets the stage for them.
#include <mutex>
#include <set>

#include "tirpc/probe_fixture.hpp"

// After <rpc/rpc.h>, which it needs.
#include <rpc/rpcsec_gss.h>

namespace rpcrdma::test {
namespace {

// NFSv3's READ and WRITE, so that the built-in binding would reduce them (RFC 1813).
constexpr rpcprog_t nfs = 100003;
constexpr rpcproc_t nfs_read = 6;
constexpr rpcproc_t nfs_write = 7;

struct Transfer {
  u_int count = 0;
  blob data{};
};

/// An empty file handle and an offset of 0, or a status of 0, no attributes and no end of file.
bool_t xdr_zeroes(XDR* xdr, u_int words) {
  std::array<char, 3 * word_size> zeroes{};
  return xdr_opaque(xdr, zeroes.data(), words * word_size);
}

bool_t xdr_read_arguments(XDR* xdr, Transfer* transfer) {
  return xdr_zeroes(xdr, 3) != FALSE ? xdr_u_int(xdr, &transfer->count) : FALSE;
}

bool_t xdr_write_arguments(XDR* xdr, Transfer* transfer) {
  return xdr_read_arguments(xdr, transfer) != FALSE && xdr_zeroes(xdr, 1) != FALSE
             ? xdr_blob(xdr, &transfer->data)
             : FALSE;
}

bool_t xdr_read_results(XDR* xdr, Transfer* transfer) {
  return xdr_zeroes(xdr, 2) != FALSE && xdr_u_int(xdr, &transfer->count) != FALSE &&
                 xdr_zeroes(xdr, 1) != FALSE
             ? xdr_blob(xdr, &transfer->data)
             : FALSE;
}

/// What the server has, and saw of its last call.
struct Seen {
  Buffer file;
  std::string netid;
  std::string principal;
  rpc_gss_service_t service{};
  std::map<std::string, std::uint64_t> counters;
};
std::mutex server_mutex;
Seen server_state;

Seen seen() {
  const std::scoped_lock lock(server_mutex);
  return server_state;
}

void serve_file(svc_req* request, SVCXPRT* xprt) {
  const std::scoped_lock lock(server_mutex);
  Seen& state = server_state;
  Transfer transfer;
  const xdrproc_t arguments =
      xdr_proc(request->rq_proc == nfs_write ? xdr_write_arguments : xdr_read_arguments);
  if (request->rq_proc == NULLPROC) {
    svc_sendreply(xprt, xdr_proc(xdr_void), nullptr);
    return;
  }
  if (request->rq_proc != nfs_read && request->rq_proc != nfs_write) {
    return;
  }
  if (svc_getargs(xprt, arguments, &transfer) == FALSE) {
    svcerr_decode(xprt);
    return;
  }
  if (rpc_gss_rawcred_t* raw = nullptr; rpc_gss_getcred(request, &raw, nullptr, nullptr) != FALSE) {
    state.principal.assign(std::data(raw->client_principal->name), raw->client_principal->len);
    state.service = raw->service;
  }
  if (request->rq_proc == nfs_write) {
    state.file.assign(bytes_of(transfer.data).begin(), bytes_of(transfer.data).end());
  }
  const Bytes data = request->rq_proc == nfs_read ? Bytes(state.file) : Bytes();
  Transfer results{static_cast<u_int>(data.size()), blob_of(data)};
  svc_sendreply(xprt, xdr_proc(xdr_read_results), &results);
  svc_freeargs(xprt, arguments, &transfer);
  state.netid = transport_of(xprt);
  state.counters = counters_of(xprt);
}

clnt_stat write(CLIENT* client, Bytes data) {
  Transfer arguments{static_cast<u_int>(data.size()), blob_of(data)};
  return clnt_call(client, nfs_write, xdr_proc(xdr_write_arguments), &arguments, xdr_proc(xdr_void),
                   nullptr, patience);
}

clnt_stat read(CLIENT* client, Buffer& into) {
  Transfer transfer{static_cast<u_int>(into.size()), blob_of(into)};
  return clnt_call(client, nfs_read, xdr_proc(xdr_read_arguments), &transfer,
                   xdr_proc(xdr_read_results), &transfer, patience);
}

std::string service_name = "probe@localhost";
std::string mechanism = "kerberos_v5";

/// On the ports that the gateways lead to.
Probe secure_probe(const char* options = nullptr) {
  return Probe(
      {.options = options, .rdma_port = 30001, .tcp_port = 30002, .prepare = [](SVCXPRT* xprt) {
         REQUIRE(rpc_gss_set_svc_name(service_name.data(), mechanism.data(), 0, 0, 0) != FALSE);
         svc_reg(xprt, nfs, 3, serve_file, nullptr);
         server_state = {};
       }});
}

ClientHandle secured(ClientHandle client, rpc_gss_service_t service) {
  AUTH* auth = rpc_gss_seccreate(client.get(), service_name.data(), mechanism.data(), service,
                                 nullptr, nullptr, nullptr);
  INFO(clnt_sperror(client.get(), "last call"));  // NOLINT(concurrency-mt-unsafe)
  REQUIRE(auth != nullptr);
  client->cl_auth = auth;
  return client;
}

ClientHandle secured_nfs(ClientHandle client, rpc_gss_service_t service) {
  std::array<std::uint32_t, 2> numbers{nfs, 3};
  clnt_control(client.get(), CLSET_PROG, numbers.data());
  clnt_control(client.get(), CLSET_VERS, &numbers[1]);
  return secured(std::move(client), service);
}

auto any_service() {
  return Catch::Generators::values(
      {rpcsec_gss_svc_none, rpcsec_gss_svc_integrity, rpcsec_gss_svc_privacy});
}

void check_round_trip(CLIENT* client, rpc_gss_service_t service, std::size_t size,
                      const char* netid) {
  CAPTURE(service, size);
  const Buffer data = noise(size);
  Buffer back(size);
  REQUIRE(write(client, data) == RPC_SUCCESS);
  REQUIRE(read(client, back) == RPC_SUCCESS);
  CHECK(same(back, data));
  CHECK(seen().principal == "alice@RPCRDMA.TEST");
  CHECK(seen().service == service);
  CHECK(seen().netid == netid);
}

/// RFC 8166, section 8.2.2.3.
void check_reduction(const std::map<std::string, std::uint64_t>& counters,
                     rpc_gss_service_t service) {
  const bool reduced = service == rpcsec_gss_svc_none;
  for (const char* name : {"read_chunk_bytes", "write_chunk_bytes"}) {
    CHECK((counters.at(name) != 0) == reduced);
  }
  for (const char* name : {"long_call_bytes", "long_reply_bytes"}) {
    CHECK((counters.at(name) != 0) == !reduced);
  }
}

/// Changes one byte of each message between the transport and RPCSEC_GSS, as the network might.
class Tampering : Immovable {
 public:
  enum class Victim : bool { call, reply };

  Tampering(AUTH* auth, Victim victim) : auth_(auth) {
    honest = auth->ah_ops;
    operations_ = *honest;
    if (victim == Victim::call) {
      operations_.ah_wrap = [](AUTH* self, XDR* xdr, xdrproc_t routine, caddr_t value) {
        const u_int start = xdr_getpos(xdr);
        const int wrapped = honest->ah_wrap(self, xdr, routine, value);
        change_byte(xdr, start);
        return wrapped;
      };
    } else {
      operations_.ah_unwrap = [](AUTH* self, XDR* xdr, xdrproc_t routine, caddr_t value) {
        change_byte(xdr, xdr_getpos(xdr));
        return honest->ah_unwrap(self, xdr, routine, value);
      };
    }
    auth->ah_ops = &operations_;
  }
  ~Tampering() { auth_->ah_ops = honest; }

 private:
  static void change_byte(XDR* xdr, u_int body) {
    const u_int position = xdr_getpos(xdr);
    xdr_setpos(xdr, body + 64);
    *XDR_INLINE(xdr, word_size) ^= 1;
    xdr_setpos(xdr, position);
  }

  static inline AUTH::auth_ops* honest = nullptr;
  AUTH* auth_;
  AUTH::auth_ops operations_{};
};

}  // namespace

TEST_CASE("krb5, krb5i and krb5p carry 101 and 300,001 bytes", "[.kerberos]") {
  const auto service = GENERATE(any_service());
  const Probe probe = secure_probe();
  const ClientHandle client = secured_nfs(probe.connect(), service);
  check_round_trip(client.get(), service, 101, "rdma");
  check_round_trip(client.get(), service, 300'001, "rdma");
  check_reduction(counters_of(client.get()), service);
}

TEST_CASE("a changed byte is rejected under krb5i and krb5p, and not under krb5", "[.kerberos]") {
  const auto service = GENERATE(any_service());
  const std::size_t size = GENERATE(101, 300'001);
  const bool guarded = service != rpcsec_gss_svc_none;
  const Probe probe = secure_probe();
  const ClientHandle client = secured_nfs(probe.connect(), service);
  const Buffer data = noise(size);
  {
    const Tampering tampering(client->cl_auth, Tampering::Victim::call);
    CHECK(write(client.get(), data) == (guarded ? RPC_CANTDECODEARGS : RPC_SUCCESS));
    CHECK(seen().file.size() == (guarded ? 0 : size));
    CHECK_FALSE(same(seen().file, data));
  }
  check_round_trip(client.get(), service, size, "rdma");
  const Tampering tampering(client->cl_auth, Tampering::Victim::reply);
  Buffer back(size);
  CHECK(read(client.get(), back) == (guarded ? RPC_CANTDECODERES : RPC_SUCCESS));
  CHECK_FALSE(same(back, data));
}

TEST_CASE("threads and batches share one context", "[.kerberos]") {
  const auto service = GENERATE(any_service());
  const Probe probe = secure_probe();
  const ClientHandle client = secured(probe.connect(), service);
  std::atomic<int> right = 0;
  {
    std::vector<std::jthread> threads;
    for (std::uint32_t thread = 0; thread < 8; ++thread) {
      threads.emplace_back([&, thread] {
        for (std::uint32_t i = 0; i < 10; ++i) {
          right += echoes(client.get(), noise(i * 1001UL, thread)) ? 1 : 0;
        }
      });
    }
  }
  CHECK(right == 80);
  for (unsigned number = 0; number < 300; ++number) {
    REQUIRE(post(client.get(), number, noise(number % 9 == 0 ? 9000 : 4)) == RPC_SUCCESS);
  }
  CHECK(noted(client.get()) == 300);
  letter unanswered{};
  CHECK(clnt_call(client.get(), PROBE_NOTE, xdr_proc(xdr_letter), &unanswered, xdr_proc(xdr_void),
                  nullptr, (timeval{0, 20'000})) == RPC_TIMEDOUT);
  CHECK(noted(client.get()) == 300);
  CHECK(counters_of(client.get()).at("errors_received") == 0);
  CHECK(rpcrdma_clnt_info(client.get())->generation == 1);
}

TEST_CASE("batched NFS calls without a reply keep their connection", "[.kerberos]") {
  const Probe probe = secure_probe();
  const ClientHandle client = secured_nfs(probe.connect(), rpcsec_gss_svc_integrity);
  REQUIRE(post_void(client.get(), 1) == RPC_SUCCESS);
  CHECK(write(client.get(), noise(101)) == RPC_SUCCESS);
}

TEST_CASE("a batched call that is refused for its context or its size is reported", "[.kerberos]") {
  const Probe probe = secure_probe("max_message=16K");
  const ClientHandle client = secured(probe.connect(), GENERATE(any_service()));
  const bool context_is_gone = GENERATE(false, true);
  if (context_is_gone) {
    play(client.get(), HANG_UP_UNANSWERED);
    REQUIRE(eventually([&] { return ping(client.get()) == RPC_AUTHERROR; }));
  }
  REQUIRE(post(client.get(), 0, noise(context_is_gone ? 4 : 20'000)) == RPC_SUCCESS);
  CHECK(ping(client.get()) == RPC_CANTSEND);
  CHECK(probe_state().noted == 0);
}

TEST_CASE("an announced buffer is not overrun under any service", "[.kerberos]") {
  const Probe probe = secure_probe();
  const ClientHandle client = secured(probe.connect(), GENERATE(any_service()));
  for (u_int size : {100, 1000}) {
    Buffer room(1000);
    blob result = blob_of(room);
    REQUIRE(rpcrdma_clnt_announce(client.get(), room.data(), 100) == 0);
    CHECK(probe_read_2(&size, &result, client.get()) ==
          (size == 100 ? RPC_SUCCESS : RPC_CANTDECODERES));
    CHECK(room[100] == std::byte{});
  }
}

TEST_CASE("an NFS call without a reply ends another implementation's connection and context",
          "[.kerberos]") {
  const Probe probe = secure_probe();
  const ClientHandle ours = secured_nfs(probe.connect(), rpcsec_gss_svc_integrity);
  CHECK(ping(ours.get(), 1, {0, 20'000}) == RPC_TIMEDOUT);
  CHECK(ping(ours.get()) == RPC_SUCCESS);
  CHECK(rpcrdma_clnt_info(ours.get())->generation == 1);

  ClientHandle client = secured_nfs(probe.connect("extensions=off"), rpcsec_gss_svc_integrity);
  CHECK(ping(client.get(), 1) == RPC_CANTRECV);
  CHECK(error_of(client.get()).re_errno == ECONNRESET);

  CHECK(write(client.get(), noise(101)) == RPC_AUTHERROR);
  CHECK(error_of(client.get()).re_why == RPCSEC_GSS_CREDPROBLEM);
  CHECK_SAYS(rpcrdma_last_error(), "made on an earlier connection");
  CHECK(seen().file.empty());

  auth_destroy(client->cl_auth);
  client->cl_auth = authnone_create();
  client = secured(std::move(client), rpcsec_gss_svc_integrity);
  check_round_trip(client.get(), rpcsec_gss_svc_integrity, 101, "rdma");
}

TEST_CASE("a context that was never destroyed is not in a later connection's way", "[.kerberos]") {
  const Probe probe = secure_probe();
  std::set<SVCXPRT*> addresses;
  for (int round = 0; round < 20; ++round) {
    const ClientHandle client = secured(probe.connect(), rpcsec_gss_svc_integrity);
    CHECK(play(client.get(), HANG_UP_UNANSWERED) != RPC_SUCCESS);
    addresses.insert(probe_state().xprt);
  }
  CHECK(addresses.size() == 20);
}

TEST_CASE("all three services pass through the gateway", "[.gateway]") {
  const auto service = GENERATE(any_service());
  const Probe probe = secure_probe();
  // Stock TCP can sign no more than its buffer holds.
  SECTION("from stock TCP") {
    const ClientHandle client =
        secured_nfs(connect_tcp(resolve("127.0.0.1", 30003).front()), service);
    check_round_trip(client.get(), service, 101, "rdma");
    check_round_trip(client.get(), service, 30'001, "rdma");
    check_reduction(seen().counters, service);
  }
  SECTION("to stock TCP") {
    const ClientHandle client = secured_nfs(connect_rdma("127.0.0.1:30004"), service);
    check_round_trip(client.get(), service, 101, "tcp");
    check_round_trip(client.get(), service, 30'001, "tcp");
    check_reduction(counters_of(client.get()), service);
  }
  SECTION("to TCP and back") {
    const ClientHandle client = secured_nfs(connect_rdma("127.0.0.1:30005"), service);
    check_round_trip(client.get(), service, 300'001, "rdma");
    check_reduction(counters_of(client.get()), service);
    check_reduction(seen().counters, service);
  }
}

}  // namespace rpcrdma::test
