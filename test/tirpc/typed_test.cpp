// The typed C++ API, with stock libtirpc's dispatcher and client at the other end.
#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/io_context.hpp>
#include <rpcrdma/typed.hpp>

#include "tirpc/probe_fixture.hpp"

namespace rpcrdma::test {
namespace {

namespace asio = boost::asio;

struct TypedClient {
  explicit TypedClient(const std::string& address) {
    client.async_connect(address, "", [](std::error_code outcome) { REQUIRE(!outcome); });
    run();
  }

  void run() {
    io.run();
    io.restart();
  }

  template <typename Arguments, typename Result>
  Decoded<Result> call(const Caller& caller, std::uint32_t procedure, XdrRoutine<Arguments> encode,
                       const Arguments& arguments, XdrRoutine<Result> decode) {
    Decoded<Result> result;
    caller.async_call(procedure, encode, arguments, decode,
                      [&](std::error_code outcome, Decoded<Result> decoded) {
                        error = outcome;
                        result = std::move(decoded);
                      });
    run();
    CHECK(static_cast<bool>(result) == !error);
    return result;
  }

  std::error_code error_of(const Caller& caller, std::uint32_t procedure) {
    call(caller, procedure, xdr_nothing, Nothing{}, xdr_nothing);
    return error;
  }

  asio::io_context io;
  Context context{io.get_executor()};
  Client client{context};
  std::error_code error;
};

std::string address_of_server(const Probe& probe) {
  return Address(rpcrdma_clnt_info(probe.connect().get())->peer).to_string();
}

/// Serves on a thread of its own.
class TypedServer : Immovable {
 public:
  explicit TypedServer(Dispatcher dispatcher) : dispatcher_(std::move(dispatcher)) {
    receive();
    thread_ = std::jthread([this] { io_.run(); });
  }
  ~TypedServer() { server_.close(); }  // NOLINT(*-exception-escape)

  [[nodiscard]] ClientHandle connect() const {
    return connect_rdma(endpoint("127.0.0.1", server_.port()));
  }

 private:
  void receive() {  // NOLINT(misc-no-recursion): it only starts the next operation
    server_.async_receive([this](std::error_code error, Request request) {
      if (!error) {
        dispatcher_.dispatch(std::move(request));
        receive();
      }
    });
  }

  Dispatcher dispatcher_;
  asio::io_context io_;
  Server server_{Context(io_.get_executor()), "127.0.0.1:0"};
  std::jthread thread_;
};

}  // namespace

TEST_CASE("typed calls reach an rpcgen server") {
  const Probe probe;
  TypedClient end(address_of_server(probe));
  if (GENERATE(false, true)) {
    end.context.describe(probe_description());  // so that a reply comes in pieces
  }
  const Caller plain(end.client, PROBE, PROBE_V2);
  for (const std::size_t size : {0, 5, 300'001}) {
    const Buffer data = noise(size);
    const auto echo = end.call(plain, PROBE_ECHO, xdr_blob, blob_of(data), xdr_blob);
    REQUIRE(echo);
    CHECK(same(bytes_of(*echo), data));
  }
  const Caller known(end.client, PROBE, PROBE_V2, AuthSys{.uid = 77, .gid = 1, .groups = {2, 3}});
  CHECK(end.call(known, PROBE_WHO, xdr_nothing, Nothing{}, xdr_caller)->uid == 77);
  CHECK(AuthSys::of_process().uid == ::geteuid());
  CHECK_THROWS_AS(Caller(end.client, PROBE, PROBE_V2, AuthSys{.groups = std::vector<gid_t>(17)}),
                  std::system_error);
}

TEST_CASE("a typed call that is denied or not accepted gives an error code") {
  const Probe probe;
  TypedClient end(address_of_server(probe));
  const Caller caller(end.client, PROBE, PROBE_V2);
  CHECK(end.error_of(caller, 0) == std::error_code());
  CHECK(end.error_of(Caller(end.client, 7, 1), 0) == rpc_error(RPC_PROGUNAVAIL));
  CHECK(end.error_of(Caller(end.client, PROBE, 99), 0) == rpc_error(RPC_PROGVERSMISMATCH));
  CHECK(end.error_of(caller, 99) == rpc_error(RPC_PROCUNAVAIL));
  CHECK(end.error_of(caller, PROBE_ECHO) == rpc_error(RPC_CANTDECODEARGS));
  for (const auto& [what, status] : {std::pair(SYSTEM_ERROR, RPC_SYSTEMERROR),
                                     {WEAK_AUTH, RPC_AUTHERROR},
                                     {OTHER_RPC_VERSION, RPC_VERSMISMATCH}}) {
    end.call(caller, PROBE_PLAY, xdr_antic, what, xdr_u_int);
    CHECK(end.error == rpc_error(status));
  }
  end.call(caller, 0, xdr_nothing, Nothing{}, xdr_blob);
  CHECK(end.error == rpc_error(RPC_CANTDECODERES));
  end.call(caller, 0, +[](XDR*, Nothing*) -> bool_t { return FALSE; }, Nothing{}, xdr_nothing);
  CHECK(end.error == rpc_error(RPC_CANTENCODEARGS));
  CHECK(end.error.message() == "RPC: Can't encode arguments");

  asio::cancellation_signal signal;
  caller.async_call(PROBE_WAIT, xdr_nothing, {}, xdr_nothing,
                    asio::bind_cancellation_slot(
                        signal.slot(), [&](std::error_code error, auto) { end.error = error; }));
  signal.emit(asio::cancellation_type::terminal);
  end.run();
  CHECK(end.error == Errc::cancelled);
}

TEST_CASE("an rpcgen client reaches a typed server") {
  Dispatcher dispatcher;
  dispatcher.on({PROBE, PROBE_V2, PROBE_ECHO}, xdr_blob, xdr_blob,
                [](Decoded<blob> data, Call<blob> call) { call.reply(*data); });
  dispatcher.on({PROBE, PROBE_V2, PROBE_NOTED}, xdr_nothing, xdr_u_int, [](auto, Call<u_int> call) {
    call.credential() ? call.reply(call.credential()->uid) : call.deny();
  });
  dispatcher.on(
      {PROBE, 5, 1}, xdr_nothing, +[](XDR*, Nothing*) -> bool_t { return FALSE; },
      [](auto, Call<Nothing> call) { call.reply({}); });
  const TypedServer server(std::move(dispatcher));
  const ClientHandle client = server.connect();
  CHECK(echoes(client.get(), noise(300'001)));
  CHECK(ping(client.get()) == RPC_SUCCESS);
  CHECK(ping(client.get(), 99) == RPC_PROCUNAVAIL);
  CHECK(ping(client.get(), PROBE_ECHO) == RPC_CANTDECODEARGS);
  CHECK(ping(client.get(), PROBE_NOTED) == RPC_AUTHERROR);
  CHECK(error_of(client.get()).re_why == AUTH_TOOWEAK);
  client->cl_auth = credential_of(77);
  CHECK(noted(client.get()) == 77);

  const auto with = [&client](u_int request, std::uint32_t number) {
    clnt_control(client.get(), request, &number);
    return ping(client.get(), 1);
  };
  CHECK(with(CLSET_VERS, 5) == RPC_SYSTEMERROR);
  CHECK(with(CLSET_VERS, 3) == RPC_PROGVERSMISMATCH);
  CHECK(error_of(client.get()).re_vers.low == 2);
  CHECK(error_of(client.get()).re_vers.high == 5);
  CHECK(with(CLSET_PROG, 7) == RPC_PROGUNAVAIL);
}

}  // namespace rpcrdma::test
