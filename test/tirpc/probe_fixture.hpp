#pragma once

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <syslog.h>

#include <csignal>
#include <functional>
#include <mutex>

#include "base/address.hpp"
#include "base/types.hpp"
#include "support/catch.hpp"
#include "support/clients.hpp"
#include "support/messages.hpp"
#include "tirpc/probe_server.hpp"

namespace rpcrdma::test {

inline constexpr timeval patience{60, 0};

inline bool on_device() {
  return setting("FABRIC", "iwarp") == "verbs";
}

inline std::string endpoint(const std::string& host, std::uint16_t port) {
  return "[" + host + "]:" + std::to_string(port);
}

inline bool eventually(const std::function<bool()>& condition) {
  const Time end = std::chrono::steady_clock::now() + std::chrono::seconds(patience.tv_sec);
  while (std::chrono::steady_clock::now() < end) {
    if (condition()) {
      return true;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

inline ClientHandle connect_rdma(const std::string& address, const char* options = nullptr) {
  ClientHandle client(rpcrdma_clnt_create(address.c_str(), PROBE, PROBE_V2, options));
  INFO(rpcrdma_last_error());
  REQUIRE(client);
  REQUIRE(rpcrdma_clnt_info(client.get())->fabric == setting("FABRIC", "iwarp"));
  return client;
}

/// Stock libtirpc's.
inline ClientHandle connect_tcp(const Address& server) {
  sockaddr_storage address = server.storage();
  const netbuf where{sizeof address, server.size(), &address};
  ClientHandle client(
      clnt_vc_create(::socket(server.family(), SOCK_STREAM, 0), &where, PROBE, PROBE_V2, 0, 0));
  REQUIRE(client);
  clnt_control(client.get(), CLSET_FD_CLOSE, nullptr);
  return client;
}

/// As svc_run(), which leaks its copy of the array when it is left by unwinding.
inline void poll_loop() {
  while (svc_pollfd != nullptr) {
    std::vector<pollfd> set(svc_pollfd, std::next(svc_pollfd, svc_max_pollfd));
    ::poll(set.data(), set.size(), -1);
    for (const pollfd& each : set) {
      if (each.revents != 0) {
        svc_getreq_common(each.fd);
      }
    }
  }
}

class Child : Immovable {
 public:
  explicit Child(const std::function<bool()>& body) : pid_(::fork()) {
    if (pid_ == 0) {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      ::_exit(body() ? 0 : 1);
    }
    REQUIRE(pid_ > 0);
  }
  ~Child() {
    if (pid_ > 0) {
      ::kill(pid_, SIGKILL);
      succeeds();
    }
  }

  bool succeeds() {
    int status = 1;
    ::waitpid(std::exchange(pid_, 0), &status, 0);
    return status == 0;
  }

 private:
  pid_t pid_;
};

/// Holds a routine up at numbered stages, counted from 1, until the test lets it pass.
class Stages {
 public:
  void stop_at(unsigned stage) {
    reached_ = stage;
    eventually([&] { return allowed_ >= stage; });
  }
  [[nodiscard]] bool reach(unsigned stage) const {
    return eventually([&] { return reached_ >= stage; });
  }
  void pass(unsigned stage) { allowed_ = stage; }

 private:
  std::atomic<unsigned> reached_ = 0;
  std::atomic<unsigned> allowed_ = 0;
};

/// Collects the library's error lines for as long as it exists.
class ErrorLog : Immovable {
 public:
  ErrorLog() {
    const auto sink = [](void* context, int, const char* line) {
      auto& log = *static_cast<ErrorLog*>(context);
      const std::scoped_lock lock(log.mutex_);
      log.text_ += std::string(line) + "\n";
    };
    rpcrdma_set_log(LOG_ERR, sink, this);
  }
  ~ErrorLog() { rpcrdma_set_log(0, nullptr, nullptr); }

  std::string text() {
    const std::scoped_lock lock(mutex_);
    return text_;
  }

 private:
  std::mutex mutex_;
  std::string text_;
};

struct ProbeSettings {
  std::string host = setting("HOST", "127.0.0.1");
  const char* options = nullptr;
  std::uint16_t rdma_port = 0;
  std::uint16_t tcp_port = 0;
  void (*prepare)(SVCXPRT*) = [](SVCXPRT*) {};
  void (*loop)() = svc_run;
  decltype(ProbeState::routine) routine = nullptr;
};

/// One thread that serves the program both on RDMA and on stock libtirpc's TCP.
class Probe : Immovable {
 public:
  explicit Probe(const ProbeSettings& settings = {})
      : rdma_(rpcrdma_svc_create(endpoint(settings.host, settings.rdma_port).c_str(),
                                 settings.options)) {
    INFO(rpcrdma_last_error());
    REQUIRE(rdma_ != nullptr);
    REQUIRE(rpcrdma_svc_describe(rdma_, &probe_description()) == 0);
    REQUIRE(svc_reg(rdma_, PROBE, PROBE_V2, probe_2, nullptr) != FALSE);
    settings.prepare(rdma_);
    rdma_address_ = endpoint(settings.host, rdma_->xp_port);

    const Address wanted = resolve(settings.host, settings.tcp_port).front();
    const int socket = ::socket(wanted.family(), SOCK_STREAM, 0);
    const int on = 1;
    ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    REQUIRE(::bind(socket, wanted.get(), wanted.size()) == 0);
    REQUIRE(::listen(socket, SOMAXCONN) == 0);
    tcp_ = svc_vc_create(socket, 0, 0);
    tcp_address_ = Address::of_socket(socket);

    ProbeState& state = probe_state();
    state.noted = state.runs = state.recalled = 0;
    state.gate_is_open = state.second_reply_worked = false;
    state.xprt = nullptr;
    state.routine = settings.routine;
    thread_ = std::thread(settings.loop);
  }

  ~Probe() {  // NOLINT(*-exception-escape)
    if (thread_.joinable()) {
      probe_state().gate_is_open = true;
      probe_state().recaller = {};
      probe_stop_2(nullptr, nullptr, connect_tcp().get());
      close();
    }
  }

  /// Once a procedure has called svc_exit().
  void close() {
    thread_.join();
    svc_destroy(rdma_);
    svc_destroy(tcp_);
  }

  [[nodiscard]] ClientHandle connect(const char* options = nullptr) const {
    return connect_rdma(rdma_address_, options);
  }
  [[nodiscard]] ClientHandle connect_tcp() const { return test::connect_tcp(tcp_address_); }

 private:
  SVCXPRT* rdma_;
  SVCXPRT* tcp_ = nullptr;
  std::string rdma_address_;
  Address tcp_address_;
  std::thread thread_;
};

inline blob blob_of(Bytes bytes) {
  return {static_cast<u_int>(bytes.size()), reinterpret_cast<char*>(writable(bytes).data())};
}

inline Bytes bytes_of(const blob& data) {
  return std::as_bytes(std::span(data.blob_val, data.blob_len));
}

inline bool echoes(CLIENT* client, const Buffer& data) {
  blob argument = blob_of(data);
  blob result{};
  const bool right =
      probe_echo_2(&argument, &result, client) == RPC_SUCCESS && same(bytes_of(result), data);
  clnt_freeres(client, xdr_proc(xdr_blob), &result);
  return right;
}

inline clnt_stat ping(CLIENT* client, rpcproc_t procedure = 0, timeval timeout = patience) {
  return clnt_call(client, procedure, xdr_proc(xdr_void), nullptr, xdr_proc(xdr_void), nullptr,
                   timeout);
}

inline clnt_stat play(CLIENT* client, antic what) {
  u_int runs = 0;
  return probe_play_2(&what, &runs, client);
}

/// PROBE_RUN, or PROBE_CB_RUN.
inline clnt_stat run_routine(CLIENT* client, unsigned argument, timeval timeout = patience) {
  u_int result = 0;
  return clnt_call(client, PROBE_RUN, xdr_proc(xdr_u_int), &argument, xdr_proc(xdr_u_int), &result,
                   timeout);
}

/// A batched PROBE_NOTE, or PROBE_CB_NOTE.
inline clnt_stat post(CLIENT* client, unsigned number, Bytes body = {}, unsigned delay_ms = 0) {
  letter note{number, delay_ms, blob_of(body)};
  return clnt_call(client, PROBE_NOTE, xdr_proc(xdr_letter), &note, nullptr, nullptr, timeval{});
}

inline clnt_stat post_void(CLIENT* client, rpcproc_t procedure) {
  return clnt_call(client, procedure, xdr_proc(xdr_void), nullptr, nullptr, nullptr, timeval{});
}

inline unsigned noted(CLIENT* client) {
  u_int count = UINT_MAX;
  probe_noted_2(nullptr, &count, client);
  return count;
}

/// The transport that the server says a call came over.
inline std::string netid_seen(CLIENT* client) {
  caller who{};
  const clnt_stat status = probe_who_2(nullptr, &who, client);
  std::string netid = status == RPC_SUCCESS ? who.netid : clnt_sperrno(status);
  clnt_freeres(client, xdr_proc(xdr_caller), &who);
  return netid;
}

inline rpc_err error_of(CLIENT* client) {
  rpc_err error{};
  clnt_geterr(client, &error);
  return error;
}

inline AUTH* credential_of(uid_t uid) {
  std::string machine = "machine";
  return authunix_create(machine.data(), uid, 1, 0, nullptr);
}

}  // namespace rpcrdma::test
