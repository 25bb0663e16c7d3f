// rpcgen's stubs and stock libtirpc's svc_run(), on our handles.
#include <future>

#include "base/types.hpp"
#include "support/catch.hpp"
#include "support/clients.hpp"
#include "support/messages.hpp"
#include "tirpc/probe_server.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe)
namespace rpcrdma::test {
namespace {

using namespace std::chrono_literals;

class Probe : Immovable {
 public:
  explicit Probe(const std::string& host = setting("HOST", "127.0.0.1"),
                 const char* options = nullptr)
      : xprt_(rpcrdma_svc_create(("[" + host + "]:0").c_str(), options)) {
    INFO(rpcrdma_last_error());
    REQUIRE(xprt_ != nullptr);
    REQUIRE(rpcrdma_svc_describe(xprt_, &probe_description()) == 0);
    REQUIRE(svc_reg(xprt_, PROBE, PROBE_V2, probe_2, nullptr) != FALSE);
    address_ = "[" + host + "]:" + std::to_string(xprt_->xp_port);
    probe_state().noted = probe_state().recalled = 0;
    thread_ = std::thread(svc_run);
  }

  ~Probe() {  // NOLINT(*-exception-escape)
    probe_state().recaller = {};
    probe_stop_2(nullptr, nullptr, connect().get());
    thread_.join();
    svc_destroy(xprt_);
  }

  [[nodiscard]] ClientHandle connect(const char* options = nullptr) const {
    ClientHandle client(rpcrdma_clnt_create(address_.c_str(), PROBE, PROBE_V2, options));
    INFO(rpcrdma_last_error());
    REQUIRE(client);
    REQUIRE(rpcrdma_clnt_info(client.get())->fabric == setting("FABRIC", "iwarp"));
    return client;
  }

 private:
  SVCXPRT* xprt_;
  std::string address_;
  std::thread thread_;
};

blob blob_of(Bytes bytes) {
  return {static_cast<u_int>(bytes.size()), reinterpret_cast<char*>(writable(bytes).data())};
}

bool echoes(CLIENT* client, const Buffer& data) {
  blob argument = blob_of(data);
  blob result{};
  const bool right =
      probe_echo_2(&argument, &result, client) == RPC_SUCCESS &&
      std::ranges::equal(std::as_bytes(std::span(result.blob_val, result.blob_len)), data);
  clnt_freeres(client, xdr_proc(xdr_blob), &result);
  return right;
}

clnt_stat ping(CLIENT* client, rpcproc_t procedure = 0) {
  return clnt_call(client, procedure, xdr_proc(xdr_void), nullptr, xdr_proc(xdr_void), nullptr,
                   (timeval{25, 0}));
}

rpc_err error_of(CLIENT* client) {
  rpc_err error{};
  clnt_geterr(client, &error);
  return error;
}

unsigned recall_result(CLIENT* client, unsigned value, unsigned delay_ms = 0) {
  recall how{value, delay_ms};
  u_int result = 0;
  REQUIRE(probe_recall_2(&how, &result, client) == RPC_SUCCESS);
  return result;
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

TEST_CASE("announced buffers are used in place, and not overrun", "[fabric]") {
  const Probe probe;
  const ClientHandle client = probe.connect();
  REQUIRE(rpcrdma_clnt_describe(client.get(), &probe_description()) == 0);
  Buffer data = noise(300'001);
  Buffer room(data.size() + 1);
  REQUIRE(rpcrdma_clnt_register(client.get(), data.data(), data.size()) == 0);
  REQUIRE(rpcrdma_clnt_register(client.get(), room.data(), room.size()) == 0);
  const auto echo_into = [&](std::size_t size, std::size_t capacity) {
    blob argument = blob_of(Bytes(data).first(size));
    blob result = blob_of(room);
    rpcrdma_clnt_announce(client.get(), room.data(), capacity);
    return probe_echo_2(&argument, &result, client.get());
  };

  CHECK(echo_into(101, 100) == RPC_CANTRECV);
  CHECK(echo_into(100'001, 100'000) == RPC_CANTRECV);
  CHECK((room == Buffer(room.size())));
  CHECK(echo_into(data.size(), data.size()) == RPC_SUCCESS);
  CHECK((room == join({data, Buffer(1)})));
  CHECK(counters_of(client.get()).at("write_chunk_bytes") == data.size());
  CHECK(counters_of(client.get()).at("bounced") == 0);
  CHECK(rpcrdma_clnt_unregister(client.get(), data.data()) == 0);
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

TEST_CASE("one handle carries the calls of many threads at once", "[fabric]") {
  const Probe probe;
  const ClientHandle client = probe.connect("reply_size=64K");
  std::atomic<int> right = 0;
  {
    std::vector<std::jthread> threads;
    for (std::uint32_t thread = 0; thread < 16; ++thread) {
      threads.emplace_back([&, thread] {
        for (std::uint32_t i = 0; i < 40; ++i) {
          right += echoes(client.get(), noise(i * 997UL, thread * 40 + i)) ? 1 : 0;
        }
      });
    }
  }
  CHECK(right == 16 * 40);

  u_int nap = 1000;
  auto slow =
      std::async(std::launch::async, [&] { return probe_sleep_2(&nap, &nap, client.get()); });
  const auto sent_becomes = [&](std::uint64_t count) {
    while (counters_of(client.get()).at("calls_sent") < count) {
      std::this_thread::yield();
    }
  };
  sent_becomes(641);
  auto quick = std::async(std::launch::async, [&] { return ping(client.get()); });
  sent_becomes(642);
  CHECK(counters_of(client.get()).at("replies_received") == 640);
  CHECK(slow.get() == RPC_SUCCESS);
  CHECK(quick.get() == RPC_SUCCESS);
}

TEST_CASE("a procedure sees its caller's credentials and address", "[fabric]") {
  const bool six = GENERATE(false, true);
  const Probe probe(six ? setting("HOST6", "::1") : setting("HOST", "127.0.0.1"));
  const ClientHandle client = probe.connect();
  std::string machine = "machine";
  client->cl_auth = authunix_create(machine.data(), 1234, 1, 0, nullptr);
  caller who{};
  REQUIRE(probe_who_2(nullptr, &who, client.get()) == RPC_SUCCESS);
  CHECK(who.uid == 1234);
  CHECK(who.family == (six ? AF_INET6 : AF_INET));
  CHECK(who.port >= 1024);
  CHECK(std::string(who.netid) == (six ? "rdma6" : "rdma"));
  CHECK(std::string(client->cl_netid) == who.netid);
  clnt_freeres(client.get(), xdr_proc(xdr_caller), &who);
}

TEST_CASE("error replies reach the caller as on TCP", "[fabric]") {
  const Probe probe;
  const ClientHandle client = probe.connect("reply_size=8K,max_message=64K");
  CHECK(ping(client.get(), 99) == RPC_PROCUNAVAIL);
  CHECK(ping(client.get(), PROBE_ECHO) == RPC_CANTDECODEARGS);

  CHECK_FALSE(echoes(client.get(), noise(9000)));
  CHECK(error_of(client.get()).re_status == RPC_CANTRECV);
  CHECK_SAYS(rpcrdma_last_error(), "reply_size");
  CHECK_FALSE(echoes(client.get(), noise(70'000)));
  CHECK(error_of(client.get()).re_errno == EMSGSIZE);

  std::uint32_t number = 7;
  clnt_control(client.get(), CLSET_VERS, &number);
  CHECK(ping(client.get()) == RPC_PROGVERSMISMATCH);
  CHECK(error_of(client.get()).re_vers.high == 2);
  clnt_control(client.get(), CLSET_PROG, &number);
  clnt_control(client.get(), CLSET_XID, &number);
  CHECK(ping(client.get()) == RPC_PROGUNAVAIL);
  number = 0;
  clnt_control(client.get(), CLGET_XID, &number);
  CHECK(number == 7);
}

TEST_CASE("after a timeout the handle goes on, and the late reply is dropped", "[fabric]") {
  const Probe probe;
  const ClientHandle client = probe.connect();
  REQUIRE(ping(client.get()) == RPC_SUCCESS);
  timeval timeout{0, 50'000};
  clnt_control(client.get(), CLSET_TIMEOUT, &timeout);
  u_int nap = 400;
  CHECK(probe_sleep_2(&nap, &nap, client.get()) == RPC_TIMEDOUT);
  timeout = {25, 0};
  clnt_control(client.get(), CLSET_TIMEOUT, &timeout);
  CHECK(echoes(client.get(), noise(50)));
  CHECK(counters_of(client.get()).at("dropped_late") == 1);
  CHECK(rpcrdma_clnt_info(client.get())->generation == 1);
}

TEST_CASE("batched calls run in order, and destroying the handle flushes them", "[fabric]") {
  const Probe probe;
  ClientHandle client = probe.connect("reply_size=0");
  for (u_int number = 0; number < 1000; ++number) {
    REQUIRE(clnt_call(client.get(), PROBE_NOTE, xdr_proc(xdr_u_int), &number, nullptr, nullptr,
                      timeval{}) == RPC_SUCCESS);
  }
  client.reset();
  u_int noted = 0;
  REQUIRE(probe_noted_2(nullptr, &noted, probe.connect().get()) == RPC_SUCCESS);
  CHECK(noted == 1000);
}

TEST_CASE("a batched call that is lost fails a later call", "[fabric]") {
  const Probe probe;
  const ClientHandle client = probe.connect();
  REQUIRE(ping(client.get()) == RPC_SUCCESS);
  u_int nap = 300;
  for (const rpcproc_t procedure : {PROBE_SLEEP, PROBE_HANG_UP, PROBE_NOTE}) {
    REQUIRE(clnt_call(client.get(), procedure, xdr_proc(xdr_u_int), &nap, nullptr, nullptr,
                      timeval{}) == RPC_SUCCESS);
  }
  CHECK(ping(client.get()) == RPC_CANTSEND);
  CHECK_SAYS(rpcrdma_last_error(), "an earlier call");
  CHECK(ping(client.get()) == RPC_SUCCESS);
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
  while (probe_state().recalled == 0) {
    std::this_thread::sleep_for(1ms);
  }
  CHECK(probe_state().recalled == 1000);
}

TEST_CASE("a callback to a client that has gone fails", "[fabric]") {
  const Probe probe;
  recall_result(probe.connect().get(), 500, 100);
  while (probe_state().recalled == 0) {
    std::this_thread::sleep_for(1ms);
  }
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

TEST_CASE("a handle of another transport is left alone") {
  CLIENT other{};
  CHECK(rpcrdma_clnt_announce(&other, &other, 1) == -ENOTSUP);
  CHECK(rpcrdma_clnt_info(&other) == nullptr);
  CHECK(rpcrdma_svc_create("127.0.0.1:0", "credits=0") == nullptr);
  CHECK(errno == EINVAL);
}

}  // namespace rpcrdma::test
// NOLINTEND(concurrency-mt-unsafe)
