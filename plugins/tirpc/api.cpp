// The functions of <rpcrdma/tirpc.h>.
#include "tirpc/client.hpp"
#include "tirpc/listener_xprt.hpp"

namespace {

using namespace rpcrdma;         // NOLINT(google-build-using-namespace)
using namespace rpcrdma::tirpc;  // NOLINT(google-build-using-namespace)

template <typename Make>
CLIENT* create(Make make) {
  ::pthread_testcancel();
  try {
    return make().release()->handle();
  } catch (const std::exception&) {
    remember_create_failure();
    return nullptr;
  }
}

template <typename Action>
int with(CLIENT* handle, Action action) {
  Client* client = Client::from(handle);
  return client != nullptr ? shielded([&] { return action(client->in_this_process()); }) : -ENOTSUP;
}

template <typename Action>
int with_poller(CLIENT* handle, Action action) {
  return with(handle, [&](Client& client) {
    if (!client.owns_connection()) {
      return -ENOTSUP;
    }
    const SharedLoop::Lock lock(*client.shared().loop);
    action(client.poller());
    return 0;
  });
}

}  // namespace

CLIENT* rpcrdma_clnt_create(const char* address, rpcprog_t program, rpcvers_t version,
                            const char* options) {
  return create([&] { return Client::connect(address, program, version, options); });
}

CLIENT* rpcrdma_svc_callback(SVCXPRT* xprt, rpcprog_t program, rpcvers_t version) {
  return create([&] {
    const ConnectionXprt* connection = ConnectionXprt::from(xprt);
    if (connection == nullptr) {
      throw Failure(static_cast<Errc>(ENOTSUP), "that request did not come over RDMA");
    }
    return std::make_unique<Client>(connection->shared(), program, version);
  });
}

SVCXPRT* rpcrdma_svc_create(const char* address, const char* options) {
  const Uncancellable uncancellable;
  SVCXPRT* xprt = nullptr;
  shielded([&] {
    xprt = std::make_unique<ListenerXprt>(address, options).release()->xprt();
    return 0;
  });
  return xprt;
}

int rpcrdma_svc_reg(SVCXPRT* xprt, rpcprog_t program, rpcvers_t version,
                    void (*dispatch)(svc_req*, SVCXPRT*)) {
  ListenerXprt* own = ListenerXprt::from(xprt);
  if (own == nullptr) {
    return -ENOTSUP;
  }
  const Uncancellable uncancellable;
  return shielded([&] {
    if (::svc_reg(xprt, program, version, dispatch, nullptr) == FALSE) {
      throw Failure(static_cast<Errc>(EEXIST),
                    "that program and version have another dispatch routine");
    }
    own->listener().advertise({program, version});
    return 0;
  });
}

int rpcrdma_clnt_describe(CLIENT* client, const rpcrdma_program* program) {
  return with(client, [program](Client& own) {
    describe(*own.shared().loop, *program);
    return 0;
  });
}

int rpcrdma_svc_describe(SVCXPRT* xprt, const rpcrdma_program* program) {
  ListenerXprt* own = ListenerXprt::from(xprt);
  if (own == nullptr) {
    return -ENOTSUP;
  }
  return shielded([&] {
    own->listener().describe(*program);
    return 0;
  });
}

int rpcrdma_clnt_register(CLIENT* client, void* data, size_t size) {
  return with(client, [&](Client& own) {
    const SharedLoop::Lock lock(*own.shared().loop);
    return own.owns_connection() ? own.shared().loop->register_memory(to_bytes({data, size}))
                                 : -ENOTSUP;
  });
}

int rpcrdma_clnt_unregister(CLIENT* client, void* data) {
  return with(client, [&](Client& own) {
    const SharedLoop::Lock lock(*own.shared().loop);
    return own.shared().loop->unregister_memory(data);
  });
}

int rpcrdma_clnt_announce(CLIENT* client, void* buffer, size_t capacity) {
  return with(client, [&](Client& own) {
    own.announce(to_bytes({buffer, capacity}));
    return 0;
  });
}

size_t rpcrdma_clnt_counters(CLIENT* client, rpcrdma_counter* counters, size_t count) {
  const Client* own = Client::from(client);
  return own != nullptr ? own->shared().counters({counters, count}) : 0;
}

size_t rpcrdma_svc_counters(SVCXPRT* xprt, rpcrdma_counter* counters, size_t count) {
  const ConnectionXprt* connection = ConnectionXprt::from(xprt);
  return connection != nullptr ? connection->shared()->counters({counters, count}) : 0;
}

const rpcrdma_info* rpcrdma_clnt_info(CLIENT* client) {
  const Client* own = Client::from(client);
  return own != nullptr ? own->shared().info() : nullptr;
}

const rpcrdma_info* rpcrdma_svc_info(SVCXPRT* xprt) {
  const ConnectionXprt* connection = ConnectionXprt::from(xprt);
  return connection != nullptr ? connection->shared()->info() : nullptr;
}

int rpcrdma_clnt_serve(CLIENT* client, rpcprog_t program, rpcvers_t version,
                       void (*dispatch)(svc_req*, SVCXPRT*)) {
  return with_poller(client,
                     [&](BackgroundPoller& poller) { poller.serve(program, version, dispatch); });
}

int rpcrdma_clnt_on_disconnect(CLIENT* client, void (*lost)(CLIENT*, void*), void* context) {
  return with_poller(client, [&](BackgroundPoller& poller) {
    poller.watch(lost != nullptr ? [=] { lost(client, context); } : std::function<void()>());
  });
}
