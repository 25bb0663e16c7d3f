// Stock libtirpc's TCP is the judge: each scenario runs over that and over RDMA, and tells what it
// saw. Those that differ are listed in docs/libtirpc.md.
#include <fmt/format.h>

#include <csignal>

#include "tirpc/probe_fixture.hpp"

namespace rpcrdma::test {
namespace {

/// What a call returned, and the fields of rpc_err that go with it.
std::string outcome(CLIENT* client, clnt_stat status) {
  const rpc_err error = error_of(client);
  std::string words = std::string(clnt_sperrno(status)).substr(std::strlen("RPC: "));
  switch (error.re_status == status ? status : RPC_FAILED) {
    case RPC_FAILED:
      return words + ", but clnt_geterr disagrees";
    case RPC_VERSMISMATCH:
    case RPC_PROGVERSMISMATCH:
      return fmt::format("{} {}-{}", words, error.re_vers.low, error.re_vers.high);
    case RPC_AUTHERROR:
      return fmt::format("{} {}", words, raw(error.re_why));
    case RPC_CANTSEND:
    case RPC_CANTRECV:
    case RPC_SYSTEMERROR:
      return fmt::format("{} {}", words,
                         error.re_errno != 0 ? ::strerrorname_np(error.re_errno) : "0");
    default:
      return words;
  }
}

/// By stock libtirpc's own stream.
Buffer encoded(sampler& value) {
  Buffer bytes(xdr_sizeof(xdr_proc(xdr_sampler), &value));
  XDR xdr{};
  xdrmem_create(&xdr, blob_of(bytes).blob_val, static_cast<u_int>(bytes.size()), XDR_ENCODE);
  REQUIRE(xdr_sampler(&xdr, &value) != FALSE);
  return bytes;
}

/// Every list has `items` items, and each opaque and string about `size` bytes.
std::string mirror(CLIENT* client, u_int items, u_int size) {
  const std::array bulk{noise(size, 1), noise(size / 2, 2), noise(size == 0 ? 0 : size + 2, 3)};
  std::string text(size, 't');
  std::array<std::string, 3> names{"", "abc", "abcde"};
  std::vector<int> numbers(items, -7);
  std::vector<node> nodes(items);
  std::vector<choice> choices(items);
  for (u_int i = 0; i < items; ++i) {
    nodes[i] = {-static_cast<int>(i), names.at(i % 3).data(),
                i + 1 < items ? &nodes[i + 1] : nullptr};
    choices[i].kind = static_cast<int>(i % 4);
    if (choices[i].kind == 1) {
      choices[i].choice_u.number = INT64_MIN + i;
    } else if (choices[i].kind == 2) {
      choices[i].choice_u.data = blob_of(Bytes(bulk[0]).first(std::min(size, i - 2)));
    } else {
      choices[i].choice_u.real = i / 7.0;
    }
  }
  sampler sent{TRUE,
               INT_MIN,
               {1, 2, 3, 4, 5},
               blob_of(bulk[0]),
               text.data(),
               {items, numbers.data()},
               {items, choices.data()},
               blob_of(bulk[1]),
               items != 0 ? nodes.data() : nullptr,
               blob_of(bulk[2])};
  sampler back{};
  const clnt_stat status = probe_mirror_2(&sent, &back, client);
  const bool alike = status == RPC_SUCCESS && encoded(back) == encoded(sent);
  CHECK(clnt_freeres(client, xdr_proc(xdr_sampler), &back) != FALSE);
  return outcome(client, status) + (alike ? ", alike" : ", changed");
}

std::string played(CLIENT* client, antic what) {
  return outcome(client, play(client, what));
}

std::string pinged(CLIENT* client, rpcproc_t procedure = 0, timeval timeout = patience) {
  return outcome(client, ping(client, procedure, timeout));
}

/// Makes a call with a number of the handle changed.
std::string with_other(CLIENT* client, u_int get, u_int set, std::uint32_t other) {
  std::uint32_t before = 0;
  clnt_control(client, get, &before);
  clnt_control(client, set, &other);
  const std::string result = pinged(client);
  other = 0;
  clnt_control(client, get, &other);
  clnt_control(client, set, &before);
  return fmt::format("{} for {}", result, other);
}

std::string timeout_of(CLIENT* client) {
  timeval timeout{};
  clnt_control(client, CLGET_TIMEOUT, &timeout);
  return fmt::format("{}.{:06}", timeout.tv_sec, timeout.tv_usec);
}

bool set_timeout(CLIENT* client, timeval timeout) {
  return clnt_control(client, CLSET_TIMEOUT, &timeout) != FALSE;
}

std::string runs() {
  return fmt::format("ran {}", probe_state().runs.load());
}

/// The elements of a list in braces are worked out in order.
std::string then(std::initializer_list<std::string> steps) {
  std::string all;
  for (const std::string& step : steps) {
    all += (all.empty() || step.empty() ? "" : "; ") + step;
  }
  return all;
}

std::string open_gate() {
  probe_state().gate_is_open = true;
  return "";
}

std::string requests_taken(CLIENT* client) {
  std::string taken;
  for (u_int request = 0; request < 32; ++request) {
    sockaddr_storage room{};
    // So that nothing changes, each number is set to what it is.
    const std::map<u_int, u_int> getters{
        {CLSET_TIMEOUT, CLGET_TIMEOUT}, {CLSET_VERS, CLGET_VERS}, {CLSET_PROG, CLGET_PROG}};
    if (getters.contains(request)) {
      clnt_control(client, getters.at(request), &room);
    }
    if (clnt_control(client, request, &room) != FALSE) {
      taken +=
          fmt::format("{}{} ", request, clnt_control(client, request, nullptr) != FALSE ? "!" : "");
    }
  }
  clnt_control(client, CLSET_FD_CLOSE, nullptr);
  set_timeout(client, patience);
  return taken;
}

std::string server_addresses(CLIENT* client) {
  sockaddr_storage copied{};
  netbuf lent{};
  clnt_control(client, CLGET_SERVER_ADDR, &copied);
  clnt_control(client, CLGET_SVC_ADDR, &lent);
  const Address host = resolve(setting("HOST", "127.0.0.1"), 0).front();
  return fmt::format("{} bytes, alike {}, host {}, port {}", lent.len,
                     std::memcmp(&copied, lent.buf, lent.len) == 0,
                     Address(copied).octets() == host.octets(), Address(copied).port() != 0);
}

std::string who_calls(CLIENT* client) {
  client->cl_auth = credential_of(77);
  caller who{};
  const std::string result = outcome(client, probe_who_2(nullptr, &who, client));
  const std::string seen = fmt::format("uid {}, IPv4 {}", who.uid, who.family == AF_INET);
  clnt_freeres(client, xdr_proc(xdr_caller), &who);
  return then({result, seen});
}

std::string resend_after_timeout(CLIENT* client) {
  const std::string first = then({pinged(client), pinged(client, PROBE_WAIT, {0, 20'000})});
  std::uint32_t xid = 0;
  clnt_control(client, CLGET_XID, &xid);
  clnt_control(client, CLSET_XID, &xid);
  const std::jthread opener([] {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    open_gate();
  });
  return then({first, pinged(client, PROBE_WAIT)});
}

std::string call_with(CLIENT* client, rpcproc_t procedure, xdrproc_t encode, xdrproc_t decode) {
  u_int word = 0;
  return outcome(client, clnt_call(client, procedure, encode, &word, decode, &word, patience));
}

struct Scenario {
  const char* name;
  std::string (*run)(CLIENT*);
  const char* on_tcp;
  /// Only where it differs.
  const char* on_rdma = nullptr;
};

// clang-format off
const auto scenarios = std::to_array<Scenario>({
    {"empty items", [](CLIENT* c) { return mirror(c, 0, 0); }, "Success, alike"},
    {"one of each", [](CLIENT* c) { return mirror(c, 4, 1); }, "Success, alike"},
    {"long lists", [](CLIENT* c) { return mirror(c, 500, 6); }, "Success, alike"},
    {"several big opaques", [](CLIENT* c) { return mirror(c, 9, 70'003); }, "Success, alike"},
    {"sizes around the inline threshold",
     [](CLIENT* c) {
       bool all = true;
       for (std::size_t size = 3980; size < 4060; size += 3) {
         all = all && echoes(c, noise(size));
       }
       return std::string(all ? "alike" : "changed");
     },
     "alike"},
    {"the caller", who_calls, "Success; uid 77, IPv4 true"},

    {"no such program", [](CLIENT* c) { return with_other(c, CLGET_PROG, CLSET_PROG, 7); },
     "Program unavailable for 7"},
    {"no such version", [](CLIENT* c) { return with_other(c, CLGET_VERS, CLSET_VERS, 9); },
     "Program/version mismatch 2-5 for 9"},
    {"no such procedure", [](CLIENT* c) { return pinged(c, 99); }, "Procedure unavailable"},
    {"garbage arguments", [](CLIENT* c) { return pinged(c, PROBE_ECHO); },
     "Server can't decode arguments"},
    {"a system error", [](CLIENT* c) { return played(c, SYSTEM_ERROR); }, "Remote system error 0"},
    {"weak credentials", [](CLIENT* c) { return played(c, WEAK_AUTH); }, "Authentication error 5"},
    {"rejected credentials",
     [](CLIENT* c) {
       c->cl_auth = credential_of(1);
       return then({played(c, REJECTED_CREDENTIAL), runs()});
     },
     "Authentication error 2; ran 1"},
    {"another version of RPC", [](CLIENT* c) { return played(c, OTHER_RPC_VERSION); },
     "Incompatible versions of RPC 3-4"},
    {"arguments that cannot be encoded",
     [](CLIENT* c) { return call_with(c, PROBE_READ, xdr_proc(xdr_failure), xdr_proc(xdr_void)); },
     "Can't encode arguments"},
    {"results that cannot be decoded",
     [](CLIENT* c) { return call_with(c, 0, xdr_proc(xdr_void), xdr_proc(xdr_u_int)); },
     "Can't decode result"},
    {"a second reply",
     [](CLIENT* c) {
       antic twice = REPLY_TWICE;
       u_int result = 0;
       return then({outcome(c, probe_play_2(&twice, &result, c)), std::to_string(result), pinged(c),
                    probe_state().second_reply_worked ? "sent" : "refused"});
     },
     "Success; 1; Success; sent"},
    {"a lost connection", [](CLIENT* c) { return played(c, HANG_UP_UNANSWERED); },
     "Unable to receive ECONNRESET"},
    {"refreshed credentials",
     [](CLIENT* c) {
       c->cl_auth = credential_of(1);
       const auto flavor = [c] { return std::to_string(c->cl_auth->ah_cred.oa_flavor); };
       return then({played(c, SHORTHAND), flavor(), pinged(c), flavor()});
     },
     "Success; 2; Success; 1"},

    {"the requests of clnt_control", requests_taken, "1 2 3 6 7 8! 9! 10 11 12 13 14 15 "},
    {"the server's address", server_addresses, "16 bytes, alike true, host true, port true"},
    {"a late reply",
     [](CLIENT* c) {
       return then({pinged(c), pinged(c, PROBE_WAIT, {0, 20'000}), timeout_of(c), open_gate(),
                    mirror(c, 1, 1), runs()});
     },
     "Success; Timed out; 0.020000; Success, alike; ran 1"},
    {"the same XID after a timeout", resend_after_timeout, "Success; Timed out; Success"},
    {"CLSET_TIMEOUT before the call's own",
     [](CLIENT* c) {
       ping(c);
       set_timeout(c, {0, 20'000});
       return then({pinged(c, PROBE_WAIT), set_timeout(c, {-1, 0}) ? "taken" : "refused",
                    timeout_of(c)});
     },
     "Timed out; refused; 0.020000"},
    {"CLSET_TIMEOUT of zero",
     [](CLIENT* c) { return set_timeout(c, {}), pinged(c, PROBE_WAIT); }, "Timed out"},
    {"one-way calls",
     [](CLIENT* c) {
       set_timeout(c, patience);
       return then({pinged(c, PROBE_WAIT, {}), outcome(c, post(c, 0)), outcome(c, post(c, 1)),
                    outcome(c, post_void(c, 99)), open_gate(), std::to_string(noted(c)), runs()});
     },
     "Timed out; Success; Success; Success; 2; ran 1"},

    {"no reply",
     [](CLIENT* c) {
       set_timeout(c, {0, 20'000});
       return played(c, NO_REPLY);
     },
     "Timed out"},
    {"a reply after the routine has returned",
     [](CLIENT* c) {
       probe_state().xprt = nullptr;
       std::jthread replier([] {
         eventually([] { return probe_state().runs == 1; });
         std::this_thread::sleep_for(std::chrono::milliseconds(20));
         u_int result = 7;
         svc_sendreply(probe_state().xprt, xdr_proc(xdr_u_int), &result);
       });
       const std::string late = played(c, NO_REPLY);
       replier.join();
       return then({late, pinged(c)});
     },
     "Success; Success"},
    {"the handle's descriptor",
     [](CLIENT* c) {
       int socket = -1;
       clnt_control(c, CLGET_FD, &socket);
       const Address local = Address::of_socket(socket);
       return fmt::format("host {}, port {}", local.host() == setting("HOST", "127.0.0.1"), local.port() != 0);
     },
     "host true, port true"},
    {"results that cannot be encoded", [](CLIENT* c) { return played(c, BAD_RESULTS); },
     "Can't decode result", "Remote system error 0"},
    {"a reply over reply_size", [](CLIENT* c) { return mirror(c, 0, 400'000); }, "Success, alike"},
    {"a call after the connection was lost",
     [](CLIENT* c) {
       play(c, HANG_UP_UNANSWERED);
       return std::string(ping(c) == RPC_SUCCESS ? "works" : "fails");
     },
     "fails", "works"},
});
// clang-format on

}  // namespace

TEST_CASE("RDMA behaves as stock TCP does, or differs as documented", "[fabric]") {
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  const Probe probe({.prepare = [](SVCXPRT* xprt) { svc_reg(xprt, PROBE, 5, probe_2, nullptr); }});
  for (const Scenario& scenario : scenarios) {
    CAPTURE(scenario.name);
    const auto run = [&](const ClientHandle& client, const char* netid) {
      CHECK(netid_seen(client.get()) == netid);
      probe_state().runs = 0;
      probe_state().noted = 0;
      probe_state().gate_is_open = probe_state().second_reply_worked = false;
      std::string seen = scenario.run(client.get());
      open_gate();
      // Whatever it left behind is over before the next begins. Stock TCP could not show that:
      // after a timeout it skips a reply, whichever that is.
      if (rpcrdma_clnt_info(client.get()) != nullptr) {
        set_timeout(client.get(), patience);
        CHECK(ping(client.get()) == RPC_SUCCESS);
      }
      return seen;
    };
    const std::string on_tcp = run(probe.connect_tcp(), "tcp");
    CHECK(on_tcp == scenario.on_tcp);
    CHECK(run(probe.connect(), "rdma") ==
          (scenario.on_rdma != nullptr ? scenario.on_rdma : on_tcp));
  }
}

TEST_CASE("the descriptor of a handle is closed with it, or not, as on TCP") {
  const Probe probe;
  const bool on_rdma = GENERATE(false, true);
  const bool closes = GENERATE(false, true);
  ClientHandle client = on_rdma ? probe.connect() : probe.connect_tcp();
  int socket = -1;
  REQUIRE(clnt_control(client.get(), CLGET_FD, &socket) != FALSE);
  const int on = 1;
  CHECK(::setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on) == 0);
  CHECK(netid_seen(client.get()) == (on_rdma ? "rdma" : "tcp"));
  clnt_control(client.get(), closes ? CLSET_FD_CLOSE : CLSET_FD_NCLOSE, nullptr);
  client.reset();
  CHECK((::close(socket) != 0) == closes);
}

}  // namespace rpcrdma::test
