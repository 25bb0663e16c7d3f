// rpcrdma_clnt_announce(): results go into the caller's buffer, and never beyond it.
#include <algorithm>

#include "tirpc/probe_fixture.hpp"

namespace rpcrdma::test {
namespace {

constexpr std::size_t announced_capacity = 100;
constexpr std::byte untouched{0xa5};

/// Only the start of it is announced, so an overrun does no harm and can be seen.
struct GuardedBuffer {
  void announce_to(CLIENT* client) {
    REQUIRE(rpcrdma_clnt_announce(client, bytes.data(), announced_capacity) == 0);
  }
  [[nodiscard]] bool is_overrun() const {
    return std::ranges::any_of(Bytes(bytes).subspan(announced_capacity),
                               [](std::byte each) { return each != untouched; });
  }
  clnt_stat read(CLIENT* client, u_int size) {
    blob result = blob_of(bytes);
    return probe_read_2(&size, &result, client);
  }

  Buffer bytes = Buffer(2000, untouched);
};

struct Names {
  char** all = nullptr;
  u_int count = 0;
};

bool_t xdr_names(XDR* xdr, Names* value) {
  return xdr_array(xdr, reinterpret_cast<char**>(&value->all), &value->count, UINT32_MAX,
                   sizeof(char*), xdr_proc(xdr_wrapstring));
}

struct NamedData {
  char* name = nullptr;
  blob data{};
};

bool_t xdr_named_data(XDR* xdr, NamedData* value) {
  return xdr_wrapstring(xdr, &value->name) != FALSE ? xdr_blob(xdr, &value->data) : FALSE;
}

}  // namespace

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
  CHECK(counters_of(client.get()).at("bounced") == (is_on_siw() ? 100'001 + data.size() : 0));
  CHECK(rpcrdma_clnt_unregister(client.get(), data.data()) == 0);
}

TEST_CASE("each handle keeps its own announcement") {
  const Probe probe;
  const std::array clients{probe.connect(), probe.connect(), probe.connect()};
  std::array<GuardedBuffer, 3> buffers;
  for (std::size_t i = 0; i < clients.size(); ++i) {
    buffers.at(i).announce_to(clients.at(i).get());
  }
  // Neither another thread's call nor the end of another handle takes one away.
  std::jthread([&] { ping(clients[0].get()); }).join();
  ping(probe.connect().get());
  for (std::size_t i = 0; i < clients.size(); ++i) {
    CHECK(buffers.at(i).read(clients.at(i).get(), 1000) == RPC_CANTDECODERES);
    CHECK_FALSE(buffers.at(i).is_overrun());
  }
  CHECK(buffers[0].read(clients[0].get(), 1000) == RPC_SUCCESS);  // it was for one call only
}

TEST_CASE("an announcement ends with its handle, whichever thread destroys that") {
  const Probe probe;
  GuardedBuffer buffer;
  for (int round = 0; round < 10; ++round) {
    ClientHandle client = probe.connect();
    CHECK(buffer.read(client.get(), 1000) == RPC_SUCCESS);
    buffer.announce_to(client.get());
    std::jthread([&] { client.reset(); }).join();
  }
}

TEST_CASE("an announcement holds in a forked child") {
  const Probe probe;
  const ClientHandle client = probe.connect();
  GuardedBuffer buffer;
  buffer.announce_to(client.get());
  CHECK(Child([&] {
          return buffer.read(client.get(), 1000) == RPC_CANTDECODERES && !buffer.is_overrun();
        }).succeeds());
}

TEST_CASE("a string needs room for its NUL, and an opaque does not") {
  const Probe probe;
  const ClientHandle client = probe.connect();
  if (GENERATE(false, true)) {
    REQUIRE(rpcrdma_clnt_describe(client.get(), &probe_description()) == 0);
  }
  u_int size = GENERATE(0, 99, 100, 101, 1000);
  CAPTURE(size);
  GuardedBuffer buffer;
  char* text = blob_of(buffer.bytes).blob_val;
  buffer.announce_to(client.get());
  const clnt_stat status = clnt_call(client.get(), PROBE_READ, xdr_proc(xdr_u_int), &size,
                                     xdr_proc(xdr_wrapstring), static_cast<void*>(&text), patience);
  CHECK((status == RPC_SUCCESS) == (size < announced_capacity));
  CHECK((status != RPC_SUCCESS || text == std::string(size, 'r')));

  buffer.announce_to(client.get());
  CHECK((buffer.read(client.get(), size) == RPC_SUCCESS) == (size <= announced_capacity));
  CHECK_FALSE(buffer.is_overrun());
}

TEST_CASE("no more than 100 long strings may come before an announced result") {
  const Probe probe({.prepare = [](SVCXPRT* xprt) {
    svc_reg(
        xprt, PROBE_CB + 2, 1,
        [](svc_req* request, SVCXPRT* caller) {
          std::string name(500, 'n');
          std::vector all(request->rq_proc, name.data());
          Names results{all.data(), request->rq_proc};
          svc_sendreply(caller, xdr_proc(xdr_names), &results);
        },
        nullptr);
  }});
  const ClientHandle client = probe.connect();
  std::array<std::uint32_t, 2> numbers{PROBE_CB + 2, 1};
  clnt_control(client.get(), CLSET_PROG, numbers.data());
  clnt_control(client.get(), CLSET_VERS, &numbers[1]);
  const rpcproc_t count = GENERATE(100U, 101U);
  GuardedBuffer buffer;
  Names results;
  buffer.announce_to(client.get());
  CHECK(clnt_call(client.get(), count, xdr_proc(xdr_void), nullptr, xdr_proc(xdr_names), &results,
                  patience) == (count == 100 ? RPC_SUCCESS : RPC_CANTDECODERES));
  clnt_freeres(client.get(), xdr_proc(xdr_names), &results);
}

TEST_CASE("a long string that goes elsewhere is not bounded by the announced buffer") {
  const Probe probe({.prepare = [](SVCXPRT* xprt) {
    svc_reg(
        xprt, PROBE_CB + 1, 1,
        [](svc_req*, SVCXPRT* caller) {
          std::string name(500, 'n');
          const Buffer data = noise(announced_capacity);
          NamedData results{name.data(), blob_of(data)};
          svc_sendreply(caller, xdr_proc(xdr_named_data), &results);
        },
        nullptr);
  }});
  const ClientHandle client = probe.connect();
  std::array<std::uint32_t, 2> numbers{PROBE_CB + 1, 1};
  clnt_control(client.get(), CLSET_PROG, numbers.data());
  clnt_control(client.get(), CLSET_VERS, &numbers[1]);
  GuardedBuffer buffer;
  NamedData results{nullptr, blob_of(buffer.bytes)};
  buffer.announce_to(client.get());
  REQUIRE(clnt_call(client.get(), 1, xdr_proc(xdr_void), nullptr, xdr_proc(xdr_named_data),
                    &results, patience) == RPC_SUCCESS);
  CHECK(results.name == std::string(500, 'n'));
  CHECK(same(bytes_of(results.data), noise(announced_capacity)));
  results.data = {};
  clnt_freeres(client.get(), xdr_proc(xdr_named_data), &results);
}

}  // namespace rpcrdma::test
