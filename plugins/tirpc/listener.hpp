// A listener of the C table, its entries in rpcbind, and what fork() does to both.
//
// Servers commonly register, then fork to daemonize or to start workers, and only then serve. Just
// one process can use a loop, and at fork() nobody can tell which that will be. So the listener
// belongs to none until one of them first polls it.
#pragma once

#include <list>
#include <map>

#include "tirpc/rpcbind.hpp"
#include "tirpc/shared_loop.hpp"

namespace rpcrdma::tirpc {

/// Guards what all listeners of the process share. fork() waits for it. Its holder may take it
/// again, log, and take a loop's lock.
class ListenersLock : Immovable {
 public:
  ListenersLock();
  ~ListenersLock();
};

/// Except where it says otherwise, it is used without the loop's lock.
class Listener : Immovable {
 public:
  using Offer = std::pair<rpcprog_t, rpcvers_t>;

  /// Throws Failure.
  Listener(SharedLoop& loop, const char* address, const rpcrdma_handlers& handlers);
  ~Listener();

  [[nodiscard]] const rpcrdma_info& info() const { return info_; }

  /// Readable until some process has claimed the listener.
  [[nodiscard]] int token() const { return token_.get(); }
  /// False if another process serves.
  bool claim();
  /// With a ListenersLock held. False if another process uses the loop, or may yet.
  [[nodiscard]] bool is_ours() const;
  /// Withdraws everything. False if it must not be destroyed: another process may use the loop.
  bool settle();

  /// As in <rpcrdma/tirpc.h>. Throws Failure.
  void describe(const rpcrdma_program& program);

  /// Tells rpcbind, if the options ask for that. Throws Failure.
  void advertise(Offer offer);
  void withdraw(Offer offer);

  /// With the lock held. Frees the port. Its connections end once their replies have left.
  void stop();
  /// Undoes stop(). Throws Failure.
  void resume();
  /// With the lock held. Closes it once the replies that have been given are gone.
  void drain(SharedLoop::Lock& lock);

 private:
  friend class ListenersLock;

  /// With a ListenersLock held.
  static auto& unclaimed();

  void open();
  void before_fork();
  bool take_token();
  void set_owner(pid_t owner);
  [[nodiscard]] std::string name() const;

  SharedLoop& loop_;
  HostPort where_;
  rpcrdma_handlers handlers_;
  rpcrdma_listener* listener_ = nullptr;
  rpcrdma_info info_{};
  Descriptor token_;
  std::atomic<bool> claimed_ = false;

  /// Guarded by the loop's lock.
  bool stopped_ = false;

  // Guarded by ListenersLock.
  ListHook hook_;
  bool forked_ = false;
  std::map<Offer, std::list<Registration>> registrations_;
};

/// Whether the option `programs` lets `program` onto RDMA.
bool is_selected(const Options& options, rpcprog_t program);

}  // namespace rpcrdma::tirpc
