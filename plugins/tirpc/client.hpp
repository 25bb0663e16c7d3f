#pragma once

#include "tirpc/attendant.hpp"

namespace rpcrdma::tirpc {

/// Nothing for what libtirpc does not take as a time either.
std::optional<Duration> to_duration(timeval time);

/// A CLIENT: that of a client, which owns its connection, or a server's for callbacks.
class Client : Immovable {
 public:
  /// Connects; throws Failure. clnt_destroy() deletes either kind.
  Client(const char* address, rpcprog_t program, rpcvers_t version, const char* options);
  Client(std::shared_ptr<Peer> peer, rpcprog_t program, rpcvers_t version);
  ~Client();

  /// Null for a CLIENT of another transport.
  static Client* from(CLIENT* handle);

  CLIENT* handle() { return &handle_; }
  [[nodiscard]] Peer& peer() const { return *peer_; }
  [[nodiscard]] bool owns_connection() const { return owns_connection_; }

  /// For this thread's next call.
  void announce(MutableBytes buffer);
  /// With the loop's lock held.
  Attendant& attendant();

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

  void learn_address();
  clnt_stat call(Invocation invocation, timeval timeout) noexcept;
  /// One exchange. True if the credentials have been refreshed, so that another is worth it.
  bool attempt(const Invocation& invocation, rpc_err& error);
  bool encode(const Invocation& invocation, AUTH* auth, XDR* xdr);
  bool decode(const Invocation& invocation, AUTH* auth, const rpcrdma_reply& reply, rpc_err& error);
  int send_unattended(rpcrdma_call call, rpcrdma_error& error);
  void on_unattended(int result);
  bool report_unattended(rpc_err& error);
  void wait_for_unattended(SharedLoop::Lock& lock, std::size_t at_most);
  bool control(u_int request, void* value);

  CLIENT handle_{};
  std::shared_ptr<Peer> peer_;
  bool owns_connection_;
  sockaddr_storage server_{};
  std::array<char, 8> netid_{};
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

  // Guarded by the loop's lock.
  rpc_err last_error_{};
  Waiter* connecting_ = nullptr;
  rpcrdma_error connect_error_{};
  bool connected_ = false;
  std::size_t unattended_ = 0;
  /// Why one of those may not have run. It fails the next call.
  int unattended_error_ = 0;
  std::vector<Waiter*> awaiting_unattended_;
  std::unique_ptr<Attendant> attendant_;
};

}  // namespace rpcrdma::tirpc
