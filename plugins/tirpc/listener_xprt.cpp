// A ListenerXprt's life and its connections. Its turns are in listener_xprt_serve.cpp.
#include "tirpc/listener_xprt.hpp"

#include <fmt/format.h>
#include <rpc/rpc_com.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <algorithm>

namespace rpcrdma::tirpc {
namespace {

void watch(const Descriptor& epoll, std::initializer_list<int> descriptors) {
  for (const int descriptor : descriptors) {
    epoll_event event{.events = EPOLLIN, .data = {}};
    if (::epoll_ctl(epoll.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) {
      throw Failure(system_error("cannot watch a descriptor"));
    }
  }
}

}  // namespace

const struct SVCXPRT::xp_ops ListenerXprt::operations{
    .xp_recv = [](SVCXPRT* xprt, rpc_msg*) -> bool_t {
      // What a dispatch routine throws leaves svc_run(), as on TCP.
      ListenerXprt& self = *from(xprt);
      xprt == self.xprt() ? self.serve_listener() : self.serve_shared();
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

ListenerXprt::ListenerXprt(const char* address, const char* options,
                           std::shared_ptr<const Admission> admission)
    : descriptor_(::epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll instance"),
      shared_descriptor_(::epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll instance"),
      timer_(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
             "cannot create a timer"),
      loop_(std::make_shared<SharedLoop>(options)),
      admission_(std::move(admission)),
      listener_(*loop_, address, handlers()),
      xprt_(operations, this, listener_.info()),
      shared_xprt_(operations, this, listener_.info()),
      driver_(loop_->drive()) {
  if (!fits_libtirpc(std::max(descriptor_.get(), shared_descriptor_.get()))) {
    throw Failure(static_cast<Errc>(EMFILE),
                  "libtirpc serves only descriptors below 1024, and none is free; create the "
                  "transport earlier");
  }
  const int loop = transport().descriptor(loop_->get());
  for (const Descriptor* each : {&descriptor_, &shared_descriptor_}) {
    watch(*each, {loop, doorbell_.get(), timer_.get(), child_replies_.descriptor()});
  }
  watch(descriptor_, {listener_.token()});
  ::rpc_control(RPC_SVC_CONNMAXREC_GET, &max_record_);
  shared_xprt_.get()->xp_fd = shared_descriptor_.get();
  xprt()->xp_fd = descriptor_.get();
  xprt()->xp_ops2 = &controls;
  ::xprt_register(xprt());
}

ListenerXprt::~ListenerXprt() {
  SharedLoop::Lock lock(*loop_);
  driver_.reset();
  wait_for_callbacks(lock);
  take_child_replies();
  for (auto each = connections_.begin(); each != connections_.end();) {
    if (const Peer& peer = each++->second;
        !peer.current->requests.empty() || std::ranges::any_of(peer.queues, [](auto* queue) {
          return queue->connection.is_unanswered();
        })) {
      hang_up(*peer.current);
    }
  }
  listener_.drain(lock);
  while (!connections_.empty()) {
    forget(connections_.begin()->first);
  }
  // Callbacks that have just failed end in a poll, and nobody else may make one.
  while (loop_->poll(lock)) {
  }
}

/// Closing a connection would end the batched callbacks that its client has yet to run.
void ListenerXprt::wait_for_callbacks(SharedLoop::Lock& lock) {
  shielded([&] {
    std::vector<std::shared_ptr<SharedHandle>> handles;
    for (const auto& [connection, peer] : connections_) {
      if (const auto& shared = peer.current->connection.shared(); shared->one_way.any()) {
        handles.push_back(shared);
      }
    }
    for (const std::shared_ptr<SharedHandle>& handle : handles) {
      handle->one_way.wait_for_all(lock);
    }
    return 0;
  });
}

void ListenerXprt::unregister() {
  ::xprt_unregister(shared_xprt_.get());
  ::xprt_unregister(xprt());
}

void ListenerXprt::destroy() {
  const Uncancellable uncancellable;
  if (!loop_->is_inherited()) {
    const SharedLoop::Lock lock(*loop_);
    doomed_ = true;
    if (turns_ != 0) {
      return;
    }
  }
  unregister();
  if (listener_.settle()) {
    std::default_delete<ListenerXprt>()(this);
  } else {
    abandon(this);
  }
}

void ListenerXprt::destroy_connection(RequestQueue& queue) {
  const SharedLoop::Lock lock(*loop_);
  queue.is_doomed = true;
  if (queue.connection.is_busy() || queue.is_closed) {
    return;  // a routine may still reply
  }
  ++queue.users;
  hang_up(queue);
  if (--queue.users == 0) {
    free_queue(queue);
  }
  transport().wake(loop_->get());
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
  return !connections_.empty();
}

void ListenerXprt::stop_if_unused() {
  if (admission_ && connections_.empty() && !admission_->is_open()) {
    listener_.stop();
  }
}

void ListenerXprt::log_refusal(rpcrdma_connection* connection, std::string_view why) const {
  try {
    const Address peer(transport().info(connection)->peer);
    log_error(loop_->options(), fmt::format("closed the connection of {}", peer.to_string()), why);
  } catch (const std::bad_alloc&) {
    log_error(loop_->options(), "closed a connection", why);
  }
}

RequestQueue& ListenerXprt::add_queue(Peer& peer, std::shared_ptr<SharedHandle> shared) {
  std::list<RequestQueue> fresh;
  RequestQueue& queue = fresh.emplace_back(*this, std::move(shared));
  queue.place = fresh.begin();
  peer.queues.push_back(&queue);
  queues_.splice(queues_.end(), fresh);
  accepted_.push_back(queue);
  return queue;
}

void ListenerXprt::on_connected(rpcrdma_connection* connection) {
  if (shielded([&] {
        if (admission_ && !admission_->admits(*transport().info(connection))) {
          throw Failure(Errc::rejected, "the program's own socket would not take it now");
        }
        Peer& peer = connections_[connection];
        peer.current = &add_queue(peer, std::make_shared<SharedHandle>(loop_, connection));
        return 0;
      }) != 0) {
    connections_.erase(connection);
    log_refusal(connection, rpcrdma_last_error());
    transport().close(connection);
    stop_if_unused();
  }
  notify();
}

/// The connection has ended, so its client has been told that its queued calls failed, or has
/// sent them again. None of them may start now.
void ListenerXprt::forget(rpcrdma_connection* connection) {
  const auto found = connections_.find(connection);
  if (found == connections_.end()) {
    return;
  }
  const Peer peer = std::move(found->second);
  connections_.erase(found);
  peer.current->connection.shared()->connection = nullptr;
  for (RequestQueue* queue : peer.queues) {
    for (; !queue->requests.empty(); queue->requests.pop_front()) {
      transport().drop(queue->requests.front());
    }
    stop_awaiting(*queue);
    queue->hook.unlink();
    schedule(*queue);
  }
  ++events_;
  stop_if_unused();
}

/// The requests are dropped only once the connection is closed. A client without the extensions
/// takes RDMA_ERROR to mean that a batched call has run.
void ListenerXprt::hang_up(RequestQueue& queue) {
  if (rpcrdma_connection* connection = queue.connection.shared()->connection) {
    transport().close(connection);
    forget(connection);
  }
}

void ListenerXprt::on_request(rpcrdma_request& request) {
  const auto found = connections_.find(request.connection);
  if (found == connections_.end()) {
    transport().drop(&request);
    return;
  }
  RequestQueue& queue = *found->second.current;
  if (shielded([&] { return queue.requests.push_back(&request), 0; }) != 0) {
    // To refuse only this call would leave a gap in a batch.
    log_refusal(request.connection, rpcrdma_last_error());
    hang_up(queue);
    transport().drop(&request);
    return;
  }
  ++events_;
  schedule(queue);
  notify();
}

}  // namespace rpcrdma::tirpc
