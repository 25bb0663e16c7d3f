#include "tirpc/service.hpp"

#include <rpc/rpc_com.h>
#include <sys/epoll.h>

namespace rpcrdma::tirpc {
namespace {

/// After this long, libtirpc's other transports get a turn, and so do new requests.
constexpr std::chrono::microseconds turn(500);

/// svc_exit() frees the poll array, and registering anything would undo that.
bool is_exiting() {
  return svc_pollfd == nullptr;
}

}  // namespace

const struct SVCXPRT::xp_ops Service::operations{
    .xp_recv = [](SVCXPRT* xprt, rpc_msg*) -> bool_t {
      shielded([xprt] { return from(xprt)->on_readable(), 0; });
      return FALSE;
    },
    .xp_stat = [](SVCXPRT*) { return XPRT_IDLE; },
    .xp_getargs = [](SVCXPRT*, xdrproc_t, void*) -> bool_t { return FALSE; },
    .xp_reply = [](SVCXPRT*, rpc_msg*) -> bool_t { return FALSE; },
    .xp_freeargs = [](SVCXPRT*, xdrproc_t, void*) -> bool_t { return FALSE; },
    .xp_destroy = [](SVCXPRT* xprt) { from(xprt)->destroy(); },
};

const struct SVCXPRT::xp_ops2 Service::controls{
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

rpcrdma_handlers Service::handlers() {
  return {
      .connected =
          [](void* context, rpcrdma_connection* connection) {
            auto& service = *static_cast<Service*>(context);
            if (shielded([&] {
                  service.callers_.emplace(connection,
                                           std::make_shared<Caller>(service, connection));
                  return 0;
                }) != 0) {
              transport().close(connection);
            }
          },
      .disconnected =
          [](void* context, rpcrdma_connection* connection, const rpcrdma_error*) {
            static_cast<Service*>(context)->forget(connection);
          },
      .request =
          [](void* context, rpcrdma_request* request) {
            auto& service = *static_cast<Service*>(context);
            if (shielded([&] { return service.on_request(*request), 0; }) != 0) {
              transport().drop(request);
            }
          },
      .context = this,
  };
}

Service::Caller::Caller(Service& service, rpcrdma_connection* connection)
    : session(std::make_shared<Peer>(Peer{service.loop_, connection}), [&service, this] {
        const SharedLoop::Lock lock(*service.loop_);
        service.hang_up(*this);
        transport().wake(service.loop_->get());
      }) {}

Service::Service(const char* address, const char* options)
    : ready_(::epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll instance"),
      loop_(std::make_shared<SharedLoop>(options)),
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

Service::~Service() {
  const Uncancellable uncancellable;
  SharedLoop::Lock lock(*loop_);
  loop_->set_driven(false);
  for (; !turns_.empty(); turns_.pop_front()) {
    hang_up(*turns_.front());
  }
  listener_.drain(lock);
  while (!callers_.empty()) {
    forget(callers_.begin()->first);
  }
}

void Service::unregister() {
  seat(nullptr);
  ::xprt_unregister(xprt());
}

void Service::destroy() {
  doomed_ = true;
  if (running_) {
    return;
  }
  unregister();
  if (listener_.settle()) {
    std::default_delete<Service>()(this);
  } else {
    abandon(this);
  }
}

Service* Service::from(SVCXPRT* xprt) {
  return xprt != nullptr && xprt->xp_ops == &operations ? static_cast<Service*>(xprt->xp_p1)
                                                        : nullptr;
}

void Service::forget(rpcrdma_connection* connection) {
  if (const auto found = callers_.find(connection); found != callers_.end()) {
    found->second->session.peer()->connection = nullptr;
    callers_.erase(found);
  }
}

/// Its requests are dropped only once it is closed. An RDMA_ERROR would tell a caller that batches
/// that they have run.
void Service::hang_up(Caller& caller) {
  rpcrdma_connection* connection = caller.session.peer()->connection;
  if (connection != nullptr) {
    transport().close(connection);
  }
  for (; !caller.requests.empty(); caller.requests.pop_front()) {
    transport().drop(caller.requests.front());
  }
  forget(connection);
}

void Service::on_request(rpcrdma_request& request) {
  const std::shared_ptr<Caller>& caller = callers_.at(request.connection);
  if (caller->requests.empty()) {
    turns_.push_back(caller);
  }
  caller->requests.push_back(&request);
  if (!running_) {
    ring();
  }
}

void Service::ring() {
  if (!std::exchange(rung_, true)) {
    doorbell_.ring();
  }
}

void Service::seat(std::shared_ptr<Caller> caller) {
  if (seated_) {
    ::xprt_unregister(seated_->session.xprt());
  }
  seated_ = std::move(caller);
  if (seated_) {
    seated_->session.xprt()->xp_fd = seat_.get();
    ::xprt_register(seated_->session.xprt());
  }
}

void Service::dispatch(SharedLoop::Lock& lock, const std::shared_ptr<Caller>& caller) {
  rpcrdma_request& request = *caller->requests.front();
  if (max_record_ > 0 && request.size > static_cast<std::size_t>(max_record_)) {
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
  if (is_selected(loop_->options(), request.program)) {
    ::svc_getreq_common(seat_.get());
  } else {
    ::svcerr_noprog(caller->session.xprt());
  }
  if (loop_->is_inherited()) {
    return;  // the routine has forked, and this is the child
  }
  lock.lock();
  if (caller->session.is_doomed()) {
    hang_up(*caller);
  }
  caller->session.end();
}

void Service::on_readable() {
  const Uncancellable uncancellable;
  if (!listener_.claim()) {
    unregister();
    return;
  }
  run();
  if (doomed_) {
    destroy();
  }
}

void Service::run() {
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
  const Time end = std::chrono::steady_clock::now() + turn;
  bool more = loop_->poll(lock) || !turns_.empty();
  for (bool is_time = true; more && is_time && lock && !doomed_ && !is_exiting();) {
    if (turns_.empty()) {
      more = loop_->poll(lock) || !turns_.empty();
    } else {
      const std::shared_ptr<Caller> next = std::move(turns_.front());
      turns_.pop_front();
      if (!next->requests.empty()) {
        dispatch(lock, next);
      }
    }
    is_time = std::chrono::steady_clock::now() < end;
  }
  running_ = false;
  if (more && lock) {
    ring();
    loop_->alert_leader();
  }
}

}  // namespace rpcrdma::tirpc
