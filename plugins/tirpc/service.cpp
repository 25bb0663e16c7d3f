#include "tirpc/service.hpp"

#include <sys/epoll.h>

namespace rpcrdma::tirpc {
namespace {

/// After this long, libtirpc's other transports get a turn.
constexpr std::chrono::microseconds turn(500);

/// svc_exit() frees the poll array, and registering anything would undo that.
bool is_exiting() {
  return svc_pollfd == nullptr;
}

}  // namespace

const struct SVCXPRT::xp_ops Service::operations{
    .xp_recv = [](SVCXPRT* xprt, rpc_msg*) -> bool_t {
      Service* service = from(xprt);
      shielded([service] { return service->run(), 0; });
      if (service->doomed_ && !service->running_) {
        std::default_delete<Service>()(service);
      }
      return FALSE;
    },
    .xp_stat = [](SVCXPRT*) { return XPRT_IDLE; },
    .xp_getargs = [](SVCXPRT*, xdrproc_t, void*) -> bool_t { return FALSE; },
    .xp_reply = [](SVCXPRT*, rpc_msg*) -> bool_t { return FALSE; },
    .xp_freeargs = [](SVCXPRT*, xdrproc_t, void*) -> bool_t { return FALSE; },
    .xp_destroy =
        [](SVCXPRT* xprt) {
          Service* service = from(xprt);
          service->doomed_ = true;
          if (!service->running_) {
            std::default_delete<Service>()(service);
          }
        },
};

const rpcrdma_handlers Service::handlers{
    .connected =
        [](void* context, rpcrdma_connection* connection) {
          auto& service = *static_cast<Service*>(context);
          if (shielded([&] {
                service.sessions_[connection] = std::make_shared<Session>(
                    std::make_shared<Peer>(Peer{service.loop_, connection}));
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
          if (shielded([&] {
                return service.arrivals_.push_back(
                           {service.sessions_.at(request->connection), request}),
                       0;
              }) != 0) {
            transport().drop(request);
          }
          if (!service.running_) {
            service.ring();
          }
        },
    .context = nullptr,
};

Service::Service(const char* address, const char* options)
    : ready_(::epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll instance") {
  if (std::max(ready_.get(), seat_.get()) >= FD_SETSIZE) {
    throw Failure(static_cast<Errc>(EMFILE),
                  "libtirpc serves only descriptors below 1024, and none is free; create the "
                  "transport earlier");
  }
  for (const int descriptor : {transport().descriptor(loop_->get()), doorbell_.get()}) {
    epoll_event event{.events = EPOLLIN, .data = {}};
    if (::epoll_ctl(ready_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) {
      throw Failure(system_error("cannot watch a descriptor"));
    }
  }
  rpcrdma_handlers own = handlers;
  own.context = this;
  rpcrdma_error error{};
  check(transport().listen(loop_->get(), address, options, &own, &listener_, &error), error);
  loop_->set_driven(true);
  xprt_.emplace(operations, this, *transport().listener_info(listener_));
  xprt()->xp_fd = ready_.get();
  ::xprt_register(xprt());
}

Service::~Service() {
  seat(nullptr);
  ::xprt_unregister(xprt());
  const SharedLoop::Lock lock(*loop_);
  loop_->set_driven(false);
  transport().listener_close(listener_);
  for (; !arrivals_.empty(); arrivals_.pop_front()) {
    transport().drop(arrivals_.front().request);
  }
  while (!sessions_.empty()) {
    forget(sessions_.begin()->first);
  }
}

Service* Service::from(SVCXPRT* xprt) {
  return xprt != nullptr && xprt->xp_ops == &operations ? static_cast<Service*>(xprt->xp_p1)
                                                        : nullptr;
}

void Service::forget(rpcrdma_connection* connection) {
  if (const auto found = sessions_.find(connection); found != sessions_.end()) {
    found->second->peer()->connection = nullptr;
    sessions_.erase(found);
  }
}

void Service::ring() {
  if (!std::exchange(rung_, true)) {
    doorbell_.ring();
  }
}

void Service::seat(std::shared_ptr<Session> session) {
  if (seated_) {
    ::xprt_unregister(seated_->xprt());
  }
  seated_ = std::move(session);
  if (seated_) {
    seated_->xprt()->xp_fd = seat_.get();
    ::xprt_register(seated_->xprt());
  }
}

void Service::dispatch(SharedLoop::Lock& lock, const Arrival& arrival) {
  loop_->alert_leader();
  lock.unlock();
  if (arrival.session != seated_) {
    seat(arrival.session);
  }
  arrival.session->begin(*arrival.request);
  ::svc_getreq_common(seat_.get());
  lock.lock();
  if (rpcrdma_connection* connection = arrival.session->peer()->connection;
      !arrival.session->end() && connection != nullptr) {
    forget(connection);
    transport().close(connection);
  }
}

void Service::run() {
  SharedLoop::Lock lock(*loop_);
  // A routine that runs a loop of its own gets no further request of ours meanwhile.
  if (std::exchange(running_, true)) {
    return;
  }
  if (std::exchange(rung_, false)) {
    doorbell_.silence();
  }
  const Time end = std::chrono::steady_clock::now() + turn;
  bool more = true;
  while (more && !doomed_ && !is_exiting() && std::chrono::steady_clock::now() < end) {
    if (arrivals_.empty()) {
      more = loop_->poll(lock) || !arrivals_.empty();
    } else {
      const Arrival next = std::move(arrivals_.front());
      arrivals_.pop_front();
      dispatch(lock, next);
    }
  }
  running_ = false;
  if (more) {
    ring();
    loop_->alert_leader();
  }
}

}  // namespace rpcrdma::tirpc
