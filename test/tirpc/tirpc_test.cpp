// rpcgen's stubs and stock libtirpc's svc_run(), on our handles.
#include <sys/resource.h>
#include <syslog.h>

#include <future>

#include "tirpc/probe_fixture.hpp"

/// A child that moves much data starts a thread, which TSan otherwise forbids after fork().
extern "C" const char*
__tsan_default_options() {  // NOLINT(*-reserved-identifier,misc-use-internal-linkage)
  return "die_after_fork=0";
}

// NOLINTBEGIN(concurrency-mt-unsafe)
namespace rpcrdma::test {
namespace {

unsigned recall_result(CLIENT* client, unsigned value, unsigned delay_ms = 0) {
  recall how{value, delay_ms};
  u_int result = 0;
  REQUIRE(probe_recall_2(&how, &result, client) == RPC_SUCCESS);
  return result;
}

void select_once() {
  fd_set readable = svc_fdset;
  if (::select(FD_SETSIZE, &readable, nullptr, nullptr, nullptr) > 0) {
    svc_getreqset(&readable);
  }
}

void select_loop() {
  while (svc_pollfd != nullptr) {
    select_once();
  }
}

/// Its listener may not be open until it serves.
ClientHandle connect_to_child(const std::string& address) {
  ClientHandle client;
  REQUIRE(eventually([&] {
    client.reset(rpcrdma_clnt_create(address.c_str(), PROBE, PROBE_V2, nullptr));
    return client != nullptr;
  }));
  CHECK(rpcrdma_clnt_info(client.get())->fabric == setting("FABRIC", "iwarp"));
  return client;
}

}  // namespace

TEST_CASE("an rpcgen program runs with nothing but its handles changed", "[fabric]") {
  const Probe probe;
  const ClientHandle client = probe.connect();
  REQUIRE(rpcrdma_clnt_describe(client.get(), &probe_description()) == 0);
  const ClientHandle unbound = probe.connect("reply_size=3M");
  for (const std::size_t size : {0, 1, 3, 3999, 4097, 100'001, 2'000'003}) {
    CAPTURE(size);
    CHECK(echoes(client.get(), noise(size)));
    CHECK(echoes(unbound.get(), noise(size)));
  }
  CHECK(counters_of(client.get()).at("read_chunk_bytes") > 2'000'000);
  CHECK(counters_of(unbound.get()).at("long_call_bytes") > 2'000'000);
  CHECK(counters_of(unbound.get()).at("long_reply_bytes") > 2'000'000);
}

TEST_CASE("a reply of any size arrives with default options, and its procedure runs once",
          "[fabric]") {
  const Probe probe;
  const ClientHandle client = probe.connect();
  CHECK(echoes(client.get(), noise(100)));
  CHECK(counters_of(client.get()).at("pool_bytes") == 0);
  const Buffer data = noise(5 * mib);
  CHECK(echoes(client.get(), data));
  CHECK(probe_state().runs == 2);

  // As on TCP, a caller may ignore the results.
  u_int size = 100'000;
  CHECK(clnt_call(client.get(), PROBE_READ, xdr_proc(xdr_u_int), &size, xdr_proc(xdr_void), nullptr,
                  patience) == RPC_SUCCESS);
}

TEST_CASE("no server is offered room for a result that is nothing or a number", "[fabric]") {
  const Probe probe;
  const ClientHandle client = probe.connect("extensions=off,inline=1K");
  CHECK(ping(client.get()) == RPC_SUCCESS);
  CHECK(noted(client.get()) == 0);
  CHECK(counters_of(client.get()).at("pool_bytes") == 0);
  CHECK(echoes(client.get(), noise(100)));
  CHECK(counters_of(client.get()).at("pool_bytes") >= mib);
}

TEST_CASE("a caller that ignores a long result can have room for it", "[fabric]") {
  const Probe probe;
  const Buffer data = noise(100'000);
  const auto ignores_echo = [&data](const ClientHandle& client) {
    blob argument = blob_of(data);
    return clnt_call(client.get(), PROBE_ECHO, xdr_proc(xdr_blob), &argument, xdr_proc(xdr_void),
                     nullptr, patience) == RPC_SUCCESS;
  };
  CHECK(ignores_echo(probe.connect("extensions=off,reply_size=1M")));

  const ClientHandle client = probe.connect("extensions=off");
  REQUIRE_FALSE(ignores_echo(client));
  CHECK_SAYS(rpcrdma_last_error(), "set `reply_size`");
  CHECK(ignores_echo(client));
}

TEST_CASE("an XDR routine may reuse its buffer, and seek back over an announced one", "[fabric]") {
  const Probe probe;
  const ClientHandle client = probe.connect();
  static Buffer announced = noise(9000, 7);
  REQUIRE(rpcrdma_clnt_register(client.get(), announced.data(), announced.size()) == 0);
  const auto encode = +[](XDR* xdr, void*) -> bool_t {
    const u_int start = xdr_getpos(xdr);
    u_int size = 0;
    bool fine = xdr_u_int(xdr, &size) != FALSE;
    Buffer temporary(20'000);
    for (std::uint32_t seed = 0; seed < 2; ++seed) {
      copy(noise(temporary.size(), seed), temporary);
      fine &= xdr_opaque(xdr, blob_of(temporary).blob_val, 20'000) != FALSE;
      fine &= xdr_opaque(xdr, blob_of(announced).blob_val, 9000) != FALSE;
    }
    const u_int end = xdr_getpos(xdr);
    size = end - start - 4;
    return fine && xdr_setpos(xdr, start) != FALSE && xdr_u_int(xdr, &size) != FALSE
               ? xdr_setpos(xdr, end)
               : FALSE;
  };
  Buffer back(58'000);
  blob result = blob_of(back);
  REQUIRE(clnt_call(client.get(), PROBE_ECHO, xdr_proc(encode), nullptr, xdr_proc(xdr_blob),
                    &result, (timeval{25, 0})) == RPC_SUCCESS);
  CHECK((back == join({noise(20'000, 0), announced, noise(20'000, 1), announced})));
}

TEST_CASE("32 threads share one handle, and their calls overlap", "[fabric]") {
  const Probe probe;
  const ClientHandle client = probe.connect("reply_size=64K");
  client->cl_auth = credential_of(1234);
  std::array<std::string, 32> failures;
  {
    std::vector<std::jthread> threads;
    for (std::uint32_t thread = 0; thread < failures.size(); ++thread) {
      threads.emplace_back([&, thread] {
        for (std::uint32_t i = 0; i < 20; ++i) {
          const bool fine = echoes(client.get(), noise(i * 1997UL, thread * 20 + i)) &&
                            (i % 4 != 0 || post(client.get(), 0) == RPC_SUCCESS) &&
                            ping(client.get(), 100 + thread % 2) == RPC_PROCUNAVAIL &&
                            error_of(client.get()).re_status == RPC_PROCUNAVAIL;
          failures.at(thread) += fine ? "" : std::string("failed: ") + rpcrdma_last_error();
        }
      });
    }
  }
  for (const std::string& failure : failures) {
    CHECK(failure == "");  // NOLINT(*-size-empty): to show it
  }

  const auto sent = [&] { return counters_of(client.get()).at("calls_sent"); };
  const std::uint64_t before = sent();
  auto slow = std::async(std::launch::async, [&] { return ping(client.get(), PROBE_WAIT); });
  CHECK(eventually([&] { return sent() > before; }));
  auto quick = std::async(std::launch::async, [&] { return ping(client.get()); });
  CHECK(eventually([&] { return sent() > before + 1; }));
  probe_state().gate_is_open = true;
  CHECK(slow.get() == RPC_SUCCESS);
  CHECK(quick.get() == RPC_SUCCESS);
}

TEST_CASE("a procedure sees its caller's credentials and address", "[fabric]") {
  const bool six = GENERATE(false, true);
  const Probe probe({.host = six ? setting("HOST6", "::1") : setting("HOST", "127.0.0.1")});
  const ClientHandle client = probe.connect();
  client->cl_auth = credential_of(1234);
  caller who{};
  REQUIRE(probe_who_2(nullptr, &who, client.get()) == RPC_SUCCESS);
  CHECK(who.uid == 1234);
  CHECK(who.family == (six ? AF_INET6 : AF_INET));
  CHECK(who.port == Address(rpcrdma_clnt_info(client.get())->local).port());
  CHECK(std::string(who.netid) == (six ? "rdma6" : "rdma"));
  CHECK(std::string(client->cl_netid) == (six ? "tcp6" : "tcp"));
  clnt_freeres(client.get(), xdr_proc(xdr_caller), &who);
}

TEST_CASE("a message over its limit fails its call, names the option and runs once at most",
          "[fabric]") {
  const Probe probe;
  const ClientHandle client = probe.connect("reply_size=8K,max_message=64K,extensions=off");
  CHECK_FALSE(echoes(client.get(), noise(9000)));
  CHECK(error_of(client.get()).re_status == RPC_CANTRECV);
  CHECK_SAYS(rpcrdma_last_error(), "`reply_size`");
  CHECK_FALSE(echoes(client.get(), noise(70'000)));
  CHECK(error_of(client.get()).re_errno == EMSGSIZE);
  CHECK_SAYS(rpcrdma_last_error(), "`max_message`");
  CHECK(ping(client.get()) == RPC_SUCCESS);
  CHECK(probe_state().runs == 1);
}

TEST_CASE("CLSET_XID names the next call, and CLGET_XID the last") {
  const Probe probe;
  const ClientHandle client = probe.connect();
  std::uint32_t xid = 7;
  clnt_control(client.get(), CLSET_XID, &xid);
  CHECK(ping(client.get()) == RPC_SUCCESS);
  xid = 0;
  clnt_control(client.get(), CLGET_XID, &xid);
  CHECK(xid == 7);
}

TEST_CASE("a client serves callbacks, inside a call and while it makes none", "[fabric]") {
  const Probe probe;
  const ClientHandle client = probe.connect();
  CHECK(recall_result(client.get(), 100) == RPC_CANTRECV);
  REQUIRE(rpcrdma_clnt_serve(client.get(), PROBE_CB, 2, probe_cb_1) == 0);
  CHECK(recall_result(client.get(), 100) == RPC_PROGVERSMISMATCH);
  REQUIRE(rpcrdma_clnt_serve(client.get(), PROBE_CB, PROBE_CB_V1, probe_cb_1) == 0);
  for (unsigned value = 100; value < 200; ++value) {
    REQUIRE(recall_result(client.get(), value) == 2 * value);
  }
  recall_result(client.get(), 500, 50);
  CHECK(eventually([] { return probe_state().recalled != 0; }));
  CHECK(probe_state().recalled == 1000);
}

TEST_CASE("a callback to a client that has gone fails", "[fabric]") {
  const Probe probe;
  recall_result(probe.connect().get(), 500, 100);
  CHECK(eventually([] { return probe_state().recalled != 0; }));
  CHECK((probe_state().recalled == RPC_CANTSEND || probe_state().recalled == RPC_CANTRECV));
}

TEST_CASE("a client is told of a disconnect, and can call from there", "[fabric]") {
  const Probe probe;
  std::promise<unsigned> rebound;
  const ClientHandle client = probe.connect();
  const auto lost = [](CLIENT* handle, void* promise) {
    static_cast<std::promise<unsigned>*>(promise)->set_value(
        ping(handle) == RPC_SUCCESS ? rpcrdma_clnt_info(handle)->generation : 0);
  };
  REQUIRE(rpcrdma_clnt_on_disconnect(client.get(), lost, &rebound) == 0);
  probe_hang_up_2(nullptr, nullptr, client.get());
  CHECK(rebound.get_future().get() == 2);
}

TEST_CASE("a server's own select or poll loop serves RDMA beside TCP", "[fabric]") {
  const Probe probe({.loop = GENERATE(&select_loop, &poll_loop)});
  const ClientHandle rdma = probe.connect();
  const ClientHandle tcp = probe.connect_tcp();
  for (const std::size_t size : {5, 200'001, 6}) {
    CHECK(echoes(rdma.get(), noise(size)));
    CHECK(echoes(tcp.get(), noise(size)));
  }
  CHECK(netid_seen(rdma.get()) == "rdma");
}

TEST_CASE("a busy connection does not keep the others waiting") {
  const Probe probe;
  const ClientHandle busy = probe.connect();
  const ClientHandle other = probe.connect();
  REQUIRE(ping(busy.get()) == RPC_SUCCESS);
  REQUIRE(post_void(busy.get(), PROBE_WAIT) == RPC_SUCCESS);
  for (unsigned number = 0; number < 50; ++number) {
    REQUIRE(post(busy.get(), number, {}, 1) == RPC_SUCCESS);
  }
  CHECK(eventually([&] { return counters_of(busy.get()).at("calls_sent") >= 52; }));
  CHECK(eventually([] { return probe_state().runs == 1; }));
  auto seen = std::async(std::launch::async, [&] { return noted(other.get()); });
  CHECK(eventually([&] { return counters_of(other.get()).at("calls_sent") >= 1; }));
  probe_state().gate_is_open = true;
  CHECK(seen.get() < 20);
  CHECK(noted(busy.get()) == 50);
}

TEST_CASE("a server takes more connections than select() could watch") {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = 8000;
  REQUIRE(::setrlimit(RLIMIT_NOFILE, &limit) == 0);
  const Probe probe({.options = "credits=2,spin_us=0", .loop = select_loop});
  std::vector<ClientHandle> clients;
  while (clients.size() < FD_SETSIZE + 50) {
    clients.push_back(probe.connect("credits=2,spin_us=0"));
  }
  CHECK(std::ranges::all_of(clients,
                            [](const auto& each) { return ping(each.get()) == RPC_SUCCESS; }));

  CHECK(rpcrdma_svc_create("127.0.0.1:0", nullptr) == nullptr);
  CHECK_SAYS(rpcrdma_last_error(), "descriptors below 1024");
}

TEST_CASE("the option programs keeps the others off RDMA") {
  const Probe probe({.options = "programs=100005+0x20049011"});
  CHECK(ping(probe.connect().get()) == RPC_PROGUNAVAIL);
  CHECK(ping(probe.connect_tcp().get()) == RPC_SUCCESS);
}

TEST_CASE("SVCSET_CONNMAXREC ends a connection that sends more") {
  ErrorLog log;
  const Probe probe({.prepare = [](SVCXPRT* xprt) {
    int size = 5000;
    CHECK(SVC_CONTROL(xprt, SVCSET_CONNMAXREC, &size) != FALSE);
    size = 0;
    CHECK(SVC_CONTROL(xprt, SVCGET_CONNMAXREC, &size) != FALSE);
    CHECK(size == 5000);
    CHECK(SVC_CONTROL(xprt, SVCGET_VERSQUIET, &size) == FALSE);
  }});
  const ClientHandle client = probe.connect();
  CHECK(echoes(client.get(), noise(4900)));
  CHECK_FALSE(echoes(client.get(), noise(5000)));
  CHECK(error_of(client.get()).re_errno == ECONNRESET);
  CHECK_SAYS(log.text(), "over SVCSET_CONNMAXREC");
}

TEST_CASE("between requests a connection takes a late reply, and can be destroyed") {
  const Probe probe({.loop = [] {
    while (probe_state().xprt == nullptr) {
      select_once();
    }
    u_int result = 0;
    probe_state().second_reply_worked =
        svc_sendreply(probe_state().xprt, xdr_proc(xdr_u_int), &result) != FALSE;
    svc_destroy(probe_state().xprt.load());
    svc_run();
  }});
  std::atomic<bool> lost = false;
  const ClientHandle client = probe.connect();
  const auto on_lost = [](CLIENT*, void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; };
  REQUIRE(rpcrdma_clnt_on_disconnect(client.get(), on_lost, &lost) == 0);
  CHECK(play(client.get(), NO_REPLY) == RPC_SUCCESS);
  CHECK(eventually([&] { return lost.load(); }));
  CHECK(probe_state().second_reply_worked);
}

TEST_CASE("destroying the listener lets a reply leave", "[fabric]") {
  Probe probe;
  const ClientHandle client = probe.connect("reply_size=16M");
  // More than the sockets hold.
  u_int size = on_device() ? mib : 15 * mib;
  blob result{};
  auto status = std::async(std::launch::async,
                           [&] { return probe_read_and_stop_2(&size, &result, client.get()); });
  probe.close();
  CHECK(status.get() == RPC_SUCCESS);
  CHECK(result.blob_len == size);
  clnt_freeres(client.get(), xdr_proc(xdr_blob), &result);
}

TEST_CASE("a forked child serves its parent's listener, and calls on its handle", "[fabric]") {
  const std::string host = setting("HOST", "127.0.0.1");
  SVCXPRT* xprt = rpcrdma_svc_create(endpoint(host, 0).c_str(), nullptr);
  REQUIRE(xprt != nullptr);
  REQUIRE(rpcrdma_svc_reg(xprt, PROBE, PROBE_V2, probe_2) == 0);
  const std::string address = endpoint(host, xprt->xp_port);
  Child server([] { return svc_run(), true; });
  svc_destroy(xprt);

  ClientHandle client = connect_to_child(address);
  CHECK(echoes(client.get(), noise(100'001)));
  CHECK(Child([&] {
          const bool fine =
              echoes(client.get(), noise(100'002)) && netid_seen(client.get()) == "rdma";
          client.reset();
          return fine;
        }).succeeds());
  CHECK(Child([&] { return client.reset(), true; }).succeeds());
  CHECK(echoes(client.get(), noise(100'003)));
  CHECK(rpcrdma_clnt_info(client.get())->generation == 1);
  CHECK(ping(client.get(), PROBE_STOP) == RPC_SUCCESS);
  CHECK(server.succeeds());
}

TEST_CASE("a server may give up root before it serves", "[fabric]") {
  const std::string host = setting("HOST", "127.0.0.1");
  SVCXPRT* first = rpcrdma_svc_create(endpoint(host, 0).c_str(), nullptr);
  REQUIRE(first != nullptr);
  const std::string address = endpoint(host, first->xp_port);
  svc_destroy(first);
  Child server([&] {
    SVCXPRT* xprt = rpcrdma_svc_create(address.c_str(), nullptr);
    constexpr uid_t nobody = 65534;
    return rpcrdma_svc_reg(xprt, PROBE, PROBE_V2, probe_2) == 0 &&
           (::getuid() != 0 || ::setuid(nobody) == 0) && (svc_run(), true);
  });
  const ClientHandle client = connect_to_child(address);
  CHECK(echoes(client.get(), noise(100'001)));
  CHECK(ping(client.get(), PROBE_STOP) == RPC_SUCCESS);
  CHECK(server.succeeds());
}

TEST_CASE("a child that was forked too late is told why it cannot serve") {
  SVCXPRT* xprt = rpcrdma_svc_create("127.0.0.1:0", nullptr);
  REQUIRE(xprt != nullptr);
  svc_getreq_common(xprt->xp_fd);
  CHECK(Child([xprt] {
          std::string log;
          const auto sink = [](void* text, int, const char* line) {
            *static_cast<std::string*>(text) += line;
          };
          rpcrdma_set_log(LOG_ERR, sink, &log);
          svc_getreq_common(xprt->xp_fd);
          rpcrdma_clnt_create("127.0.0.1", PROBE, PROBE_V2, "port=1");
          return log.find("fork before serving") != std::string::npos &&
                 log.find("cannot connect") != std::string::npos &&
                 !FD_ISSET(xprt->xp_fd, &svc_fdset);
        }).succeeds());
  svc_destroy(xprt);
}

TEST_CASE("each failure to connect has its own words, through clnt_pcreateerror too") {
  const auto [address, options, from_libtirpc, ours] =
      GENERATE(table<const char*, const char*, const char*, const char*>({
          {"127.0.0.1:1", "", "Connection refused", "check that the server listens"},
          {"no..such..host", "", "Unknown host", "unknown host 'no..such..host'"},
          {"127.0.0.1", "fabric=verbs", "No such device", "fabric=iwarp"},
          {"127.0.0.1", "fabrik=verbs", "Invalid argument", "did you mean 'fabric'"},
      }));
  CHECK(rpcrdma_clnt_create(address, PROBE, PROBE_V2, options) == nullptr);
  CHECK_SAYS(clnt_spcreateerror("test"), from_libtirpc);
  CHECK_SAYS(rpcrdma_last_error(), ours);
}

// test_run.py starts rpcbind for it.
TEST_CASE("rpcbind has a server's port for as long as it listens", "[.rpcbind]") {
  SVCXPRT* xprt = rpcrdma_svc_create(":0", "rpcbind");
  REQUIRE(xprt != nullptr);
  REQUIRE(rpcrdma_svc_reg(xprt, PROBE, PROBE_V2, probe_2) == 0);
  CHECK(rpcrdma_svc_reg(xprt, PROBE, PROBE_V2, probe_cb_1) == -EEXIST);
  std::jthread server(svc_run);
  CHECK(netid_seen(connect_rdma("127.0.0.1", "rpcbind").get()) == "rdma");
  CHECK(netid_seen(connect_rdma("::1", "rpcbind").get()) == "rdma6");
  CHECK(rpcrdma_clnt_create("127.0.0.1:1", PROBE, PROBE_V2, "rpcbind") == nullptr);
  CHECK(rpc_createerr.cf_error.re_errno == ECONNREFUSED);
  CHECK(ping(connect_rdma(endpoint("::1", xprt->xp_port)).get(), PROBE_STOP) == RPC_SUCCESS);
  server.join();
  svc_destroy(xprt);
  for (const char* host : {"127.0.0.1", "::1"}) {
    CHECK(rpcrdma_clnt_create(host, PROBE, PROBE_V2, "rpcbind") == nullptr);
    CHECK(rpc_createerr.cf_stat == RPC_PROGNOTREGISTERED);
  }
}

TEST_CASE("a handle of another transport is left alone") {
  CLIENT other{};
  CHECK(rpcrdma_clnt_announce(&other, &other, 1) == -ENOTSUP);
  CHECK(rpcrdma_clnt_info(&other) == nullptr);
  CHECK(rpcrdma_svc_create("127.0.0.1:0", "credits=0") == nullptr);
  CHECK(errno == EINVAL);
}

}  // namespace rpcrdma::test
// NOLINTEND(concurrency-mt-unsafe)
