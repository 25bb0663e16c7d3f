#pragma once

#include "tirpc/announcement.hpp"
#include "tirpc/background_poller.hpp"
#include "tirpc/socket_names.hpp"

namespace rpcrdma::tirpc {

class Encoder;

/// Nothing for what libtirpc does not take as a time either.
std::optional<Duration> to_duration(timeval time);

/// authnone_create(), without libtirpc's lock, which a forked child could find held.
AUTH* auth_none();

/// A CLIENT: that of a client, which owns its connection, or a server's for callbacks.
class Client : Immovable {
 public:
  /// Throws Failure. clnt_destroy() deletes it.
  static std::unique_ptr<Client> connect(const char* address, rpcprog_t program, rpcvers_t version,
                                         const char* options);
  /// On the connection that `shared` has, or for dial() if it has none.
  Client(std::shared_ptr<SharedHandle> shared, rpcprog_t program, rpcvers_t version);
  ~Client();

  /// Null for a CLIENT of another transport.
  static Client* from(CLIENT* handle);

  /// Itself or, after fork(), a new one with a connection of its own that takes over the handle.
  /// Throws Failure.
  Client& in_this_process();

  /// Before stand_in_for(): the server's port on TCP, for a program that asks for its address.
  void show_port(std::uint16_t port) { shown_server_ = Address(server_).with_port(port).storage(); }
  /// The program's TCP socket. It carries nothing, but is closed as libtirpc would close it.
  void stand_in_for(int socket);

  /// Of a call that was not the program's.
  void forget_error();

  CLIENT* handle() { return handle_; }
  [[nodiscard]] SharedHandle& shared() const { return *shared_; }
  [[nodiscard]] bool owns_connection() const { return owns_connection_; }

  /// For this thread's next call.
  void announce(MutableBytes buffer) const { announcement_.set(buffer); }
  /// With the loop's lock held.
  BackgroundPoller& poller();

 private:
  /// What clnt_call() was given.
  struct Invocation {
    rpcproc_t procedure;
    xdrproc_t encode;
    void* arguments;
    xdrproc_t decode;
    void* results;
    Duration timeout;
    MutableBytes announced;
  };

  static const CLIENT::clnt_ops operations;
  static const rpcrdma_handlers handlers;

  void dial(const char* address);
  void learn_address();
  void destroy();
  clnt_stat call(Invocation invocation, timeval timeout);
  /// One exchange. True if the credentials have been refreshed, so that another is worth it.
  bool attempt(const Invocation& invocation, rpc_err& error);
  bool encode(const Invocation& invocation, AUTH* auth, Encoder& encoder);
  bool decode(const Invocation& invocation, AUTH* auth, const rpcrdma_reply& reply, rpc_err& error);
  [[nodiscard]] std::uint32_t generation() const;
  [[nodiscard]] std::string name() const;
  void explain_refusal(const AUTH* auth, const rpc_err& error);
  void fail(rpc_err& error, clnt_stat status, int code, std::string_view text) const;
  void fail_to_encode(const Encoder& encoder, rpc_err& error) const;
  void watch_handshakes();
  void watch_pool(std::size_t message_size);
  void send_one_way(SharedLoop::Lock& lock, Encoder& encoder, const Invocation& invocation,
                    rpc_err& error);
  bool may_send(rpc_err& error);
  bool report_one_way_failure(rpc_err& error);
  void wait_for_one_way_calls(SharedLoop::Lock& lock);
  int socket();
  void name_socket();
  bool control(u_int request, void* value);

  CLIENT first_handle_{};
  CLIENT* handle_ = &first_handle_;
  std::shared_ptr<SharedHandle> shared_;
  bool owns_connection_ = false;
  Announcement announcement_;
  Address local_;
  sockaddr_storage server_{};
  sockaddr_storage shown_server_{};
  std::array<char, 8> netid_{};
  std::array<char, 1> no_device_{};
  std::atomic<int> socket_{-1};
  std::optional<SocketNames> socket_names_;
  std::atomic<bool> closes_socket_{true};
  std::atomic<unsigned> callers_{0};
  std::atomic<rpcprog_t> program_;
  std::atomic<rpcvers_t> version_;
  std::atomic<std::uint32_t> last_xid_;
  /// What CLSET_TIMEOUT gave, or else the last call's.
  std::atomic<Duration> timeout_{};
  std::atomic<bool> timeout_is_set_{false};
  /// Whether `last_error_` has to be cleared by a call that succeeds.
  std::atomic<bool> has_failed_{false};
  /// AUTH objects have no lock of their own, and one of RPCSEC_GSS may call us from inside a call.
  std::recursive_mutex auth_mutex_;
  /// The connection on which RPCSEC_GSS last worked. Guarded by `auth_mutex_`.
  std::optional<std::uint32_t> secured_generation_;

  // Guarded by the loop's lock.
  rpc_err last_error_{};
  Waiter* connecting_ = nullptr;
  rpcrdma_error connect_error_{};
  bool connected_ = false;
  /// A result routine that reads at most a number stands for a short reply. That ends when the
  /// user has set `reply_size`, or a server may have had more to say.
  bool trusts_scalars_;
  OneWayCalls::FailureCount one_way_failures_seen_ = 0;
  std::unique_ptr<BackgroundPoller> poller_;
};

}  // namespace rpcrdma::tirpc
