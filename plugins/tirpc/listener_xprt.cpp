#include "tirpc/listener_xprt.hpp"

#include <fmt/core.h>
#include <rpc/rpc_com.h>
#include <sys/epoll.h>

#include <algorithm>

namespace rpcrdma::tirpc {
namespace {

/// After this long, libtirpc's other transports get a turn, and so do new requests.
constexpr std::chrono::microseconds turn(500);

void log_refusal(const Options& options, rpcrdma_connection* connection, std::string_view why) {
  try {
    const Address peer(transport().info(connection)->peer);
    log_error(options, fmt::format("closed the connection of {}", peer.to_string()), why);
  } catch (const std::bad_alloc&) {
    log_error(options, "closed a connection", why);
  }
}

/// svc_exit() frees the poll array, and registering anything would undo that.
bool is_exiting() {
  return svc_pollfd == nullptr;
}

}  // namespace

const struct SVCXPRT::xp_ops ListenerXprt::operations{
    .xp_recv = [](SVCXPRT* xprt, rpc_msg*) -> bool_t {
      from(xprt)->on_readable();  // what a dispatch routine throws leaves svc_run(), as on TCP
      return FALSE;
    },
    .xp_stat = [](SVCXPRT*) { return XPRT_IDLE; },
    .xp_getargs = [](SVCXPRT*, xdrproc_t, void*) -> bool_t { return FALSE; },
    .xp_reply = [](SVCXPRT*, rpc_msg*) -> bool_t { return FALSE; },
    .xp_freeargs = [](SVCXPRT*, xdrproc_t, void*) -> bool_t { return FALSE; },
    .xp_destroy = [](SVCXPRT* xprt) { from(xprt)->destroy(); },
};

const struct SVCXPRT::xp_ops2 ListenerXprt::controls{
    .xp_control = [](SVCXPRT* xprt, u_int request, void* value) -> bool_t {
      if (request == SVCGET_CONNMAXREC) {
        *static_cast<int*>(value) = from(xprt)->max_record_;
      } else if (request == SVCSET_CONNMAXREC) {
        from(xprt)->max_record_ = *static_cast<int*>(value);
      } else {
        return FALSE;
      }
      return TRUE;
    },
};

rpcrdma_handlers ListenerXprt::handlers() {
  return {
      .connected =
          [](void* context, rpcrdma_connection* connection) {
            static_cast<ListenerXprt*>(context)->on_connected(connection);
          },
      .disconnected =
          [](void* context, rpcrdma_connection* connection, const rpcrdma_error*) {
            static_cast<ListenerXprt*>(context)->forget(connection);
          },
      .request =
          [](void* context, rpcrdma_request* request) {
            static_cast<ListenerXprt*>(context)->on_request(*request);
          },
      .context = this,
  };
}

ListenerXprt::RequestQueue::RequestQueue(ListenerXprt& service, rpcrdma_connection* connection)
    : session(std::make_shared<SharedHandle>(service.loop_, connection), [&service, this] {
        const SharedLoop::Lock lock(*service.loop_);
        service.hang_up(*this);
        transport().wake(service.loop_->get());
      }) {}

ListenerXprt::ListenerXprt(const char* address, const char* options,
                           std::shared_ptr<const Admission> admission)
    : ready_(::epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll instance"),
      loop_(std::make_shared<SharedLoop>(options)),
      admission_(std::move(admission)),
      listener_(*loop_, address, handlers()),
      xprt_(operations, this, listener_.info()) {
  if (std::max(ready_.get(), seat_.get()) >= FD_SETSIZE) {
    throw Failure(static_cast<Errc>(EMFILE),
                  "libtirpc serves only descriptors below 1024, and none is free; create the "
                  "transport earlier");
  }
  for (const int descriptor :
       {transport().descriptor(loop_->get()), doorbell_.get(), listener_.token()}) {
    epoll_event event{.events = EPOLLIN, .data = {}};
    if (::epoll_ctl(ready_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) {
      throw Failure(system_error("cannot watch a descriptor"));
    }
  }
  loop_->set_driven(true);
  ::rpc_control(RPC_SVC_CONNMAXREC_GET, &max_record_);
  xprt()->xp_fd = ready_.get();
  xprt()->xp_ops2 = &controls;
  ::xprt_register(xprt());
}

ListenerXprt::~ListenerXprt() {
  SharedLoop::Lock lock(*loop_);
  loop_->set_driven(false);
  wait_for_callbacks(lock);
  for (; !turns_.empty(); turns_.pop_front()) {
    hang_up(*turns_.front());
  }
  listener_.drain(lock);
  while (!callers_.empty()) {
    forget(callers_.begin()->first);
  }
  // Callbacks that have just failed end in a poll, and nobody else may make one.
  while (loop_->poll(lock)) {
  }
}

/// Closing a connection would end the batched callbacks that its client has yet to run.
void ListenerXprt::wait_for_callbacks(SharedLoop::Lock& lock) {
  shielded([&] {
    std::vector<std::shared_ptr<SharedHandle>> peers;
    for (const auto& [connection, caller] : callers_) {
      if (caller->session.shared()->one_way.any()) {
        peers.push_back(caller->session.shared());
      }
    }
    for (const std::shared_ptr<SharedHandle>& peer : peers) {
      peer->one_way.wait_for_all(lock);
    }
    return 0;
  });
}

void ListenerXprt::unregister() {
  seat(nullptr);
  ::xprt_unregister(xprt());
}

void ListenerXprt::destroy() {
  const Uncancellable uncancellable;
  doomed_ = true;
  if (running_) {
    return;
  }
  unregister();
  if (listener_.settle()) {
    std::default_delete<ListenerXprt>()(this);
  } else {
    abandon(this);
  }
}

ListenerXprt* ListenerXprt::from(SVCXPRT* xprt) {
  return xprt != nullptr && xprt->xp_ops == &operations ? static_cast<ListenerXprt*>(xprt->xp_p1)
                                                        : nullptr;
}

void ListenerXprt::review_admission() {
  if (!listener_.is_ours()) {
    return;  // the process that serves reviews it when a peer comes
  }
  if (admission_->is_open()) {
    listener_.resume();
  } else {
    const SharedLoop::Lock lock(*loop_);
    stop_if_unused();
  }
}

bool ListenerXprt::has_connections() const {
  if (!listener_.is_ours()) {
    return false;
  }
  const SharedLoop::Lock lock(*loop_);
  return !callers_.empty();
}

void ListenerXprt::stop_if_unused() {
  if (admission_ && callers_.empty() && !admission_->is_open()) {
    listener_.stop();
  }
}

void ListenerXprt::on_connected(rpcrdma_connection* connection) {
  if (shielded([&] {
        if (admission_ && !admission_->admits(*transport().info(connection))) {
          throw Failure(Errc::rejected, "the program's own socket would not take it now");
        }
        callers_.emplace(connection, std::make_shared<RequestQueue>(*this, connection));
        return 0;
      }) != 0) {
    log_refusal(loop_->options(), connection, rpcrdma_last_error());
    transport().close(connection);
    stop_if_unused();
  }
}

/// The connection has ended, so its client has been told that its queued calls failed, or has
/// sent them again. None of them may start now.
void ListenerXprt::forget(rpcrdma_connection* connection) {
  const auto found = callers_.find(connection);
  if (found == callers_.end()) {
    return;
  }
  RequestQueue& caller = *found->second;
  caller.session.shared()->connection = nullptr;
  for (; !caller.requests.empty(); caller.requests.pop_front()) {
    transport().drop(caller.requests.front());
  }
  callers_.erase(found);
  ++events_;
  stop_if_unused();
}

/// Its requests are dropped only once it is closed. A client without the extensions takes
/// RDMA_ERROR to mean that a batched call has run.
void ListenerXprt::hang_up(RequestQueue& caller) {
  if (rpcrdma_connection* connection = caller.session.shared()->connection) {
    transport().close(connection);
    forget(connection);
  }
}

void ListenerXprt::on_request(rpcrdma_request& request) {
  const auto found = callers_.find(request.connection);
  if (found == callers_.end()) {
    transport().drop(&request);
    return;
  }
  RequestQueue& caller = *found->second;
  if (shielded([&] {
        if (caller.requests.empty()) {
          turns_.push_back(found->second);
        }
        caller.requests.push_back(&request);
        return 0;
      }) != 0) {
    // To refuse only this call would leave a gap in a batch.
    log_refusal(loop_->options(), request.connection, rpcrdma_last_error());
    hang_up(caller);
    transport().drop(&request);
    return;
  }
  ++events_;
  if (!running_) {
    ring();
  }
}

void ListenerXprt::ring() {
  if (!std::exchange(rung_, true)) {
    doorbell_.ring();
  }
}

void ListenerXprt::seat(std::shared_ptr<RequestQueue> caller) {
  if (seated_) {
    ::xprt_unregister(seated_->session.xprt());
  }
  seated_ = std::move(caller);
  if (seated_) {
    seated_->session.xprt()->xp_fd = seat_.get();
    ::xprt_register(seated_->session.xprt());
  }
}

void ListenerXprt::dispatch(SharedLoop::Lock& lock, const std::shared_ptr<RequestQueue>& caller) {
  rpcrdma_request& request = *caller->requests.front();
  if (max_record_ > 0 && request.size > static_cast<std::size_t>(max_record_)) {
    log_refusal(loop_->options(), request.connection, "a call is over SVCSET_CONNMAXREC");
    hang_up(*caller);
    return;
  }
  caller->requests.pop_front();
  if (!caller->requests.empty()) {
    turns_.push_back(caller);
  }
  loop_->alert_leader();
  lock.unlock();
  if (caller != seated_) {
    seat(caller);
  }
  caller->session.begin(request);
  // Also when the routine throws, or its thread is cancelled.
  const ScopeExit end_request([&] {
    if (loop_->is_inherited()) {
      return;  // the routine has forked, and this is the child
    }
    lock.lock();
    if (caller->session.is_doomed()) {
      hang_up(*caller);
    }
    caller->session.end();
  });
  if (is_selected(loop_->options(), request.program)) {
    ::svc_getreq_common(seat_.get());
  } else {
    ::svcerr_noprog(caller->session.xprt());
  }
}

void ListenerXprt::on_readable() {
  const int claimed = shielded([this] { return listener_.claim() ? 1 : 0; });
  if (claimed == 0) {
    unregister();
  } else if (claimed == 1) {
    const ScopeExit destroy_if_doomed([this] {
      if (doomed_) {
        destroy();
      }
    });
    run();
  }
}

void ListenerXprt::run() {
  SharedLoop::Lock lock(*loop_);
  if (std::exchange(rung_, false)) {
    doorbell_.silence();
  }
  // A routine that runs a loop of its own gets no further request of ours meanwhile.
  if (std::exchange(running_, true)) {
    while (loop_->poll(lock)) {
    }
    return;
  }
  loop_->serve_on_this_thread();
  bool more = true;
  const ScopeExit end_turn([&] {
    running_ = false;
    if (more && lock) {
      ring();
      loop_->alert_leader();
    }
  });
  // A long routine, on any transport, ends a turn. Connections may have ended while it ran.
  more = loop_->catch_up(lock, events_) || !turns_.empty();
  const Time end = std::chrono::steady_clock::now() + turn;
  for (bool is_time = true; more && is_time && lock && !doomed_ && !is_exiting();) {
    if (turns_.empty()) {
      more = loop_->poll(lock) || !turns_.empty();
    } else {
      const std::shared_ptr<RequestQueue> next = std::move(turns_.front());
      turns_.pop_front();
      if (!next->requests.empty()) {
        dispatch(lock, next);
      }
    }
    is_time = std::chrono::steady_clock::now() < end;
  }
}

}  // namespace rpcrdma::tirpc
