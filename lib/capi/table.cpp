// The C table. No exception gets past it.
#include <rpcrdma/transport.h>

#include "base/clock.hpp"
#include "base/log.hpp"
#include "capi/listener_handle.hpp"
#include "transport/client_transport.hpp"

namespace rpcrdma::capi {
namespace {

// Each handle that C sees is the base of the object that it stands for.
LoopHandle& self(rpcrdma_loop* loop) {
  return static_cast<LoopHandle&>(*loop);
}
ConnectionHandle& self(rpcrdma_connection* connection) {
  return static_cast<ConnectionHandle&>(*connection);
}
ListenerHandle& self(rpcrdma_listener* listener) {
  return static_cast<ListenerHandle&>(*listener);
}
protocol::Call& self(rpcrdma_reply* reply) {
  return static_cast<protocol::Call&>(*reply);
}
protocol::Request& self(rpcrdma_request* request) {
  return static_cast<protocol::Request&>(*request);
}

ConnectionHandle& owner_of(rpcrdma_reply* reply) {
  return *static_cast<ConnectionHandle*>(self(reply).owner);
}

ConnectionHandle::Source& owner_of(rpcrdma_request* request) {
  return *static_cast<ConnectionHandle::Source*>(self(request).owner);
}

int report(rpcrdma_error* out, const Error& error) {
  if (error) {
    fill(out, error);
  }
  return -raw(error.code);
}

template <typename Action>
int attempt(rpcrdma_error* out, Action action) noexcept {
  try {
    return action();
  } catch (const std::exception&) {
    return report(out, current_error());
  }
}

std::string_view text_of(const char* text) {
  return text != nullptr ? text : "";
}

rpcrdma_handlers or_none(const rpcrdma_handlers* handlers) {
  return handlers != nullptr ? *handlers : rpcrdma_handlers{};
}

/// The loop takes the handle that `make` returns.
template <typename Handle, typename Make>
int create(rpcrdma_loop* loop, Handle** out, rpcrdma_error* error, Make make) noexcept {
  return attempt(error, [&] {
    *out = &self(loop).adopt(make(self(loop)));
    return 0;
  });
}

int connect(rpcrdma_loop* loop, const char* address, const char* options,
            const rpcrdma_handlers* handlers, rpcrdma_connection** out,
            rpcrdma_error* error) noexcept {
  return create(loop, out, error, [&](LoopHandle& owner) {
    auto client = std::make_unique<transport::ClientTransport>(
        text_of(address), Options::with_environment(text_of(options)), owner.environment,
        owner.platform);
    return std::make_unique<ConnectionHandle>(owner, std::move(client), or_none(handlers));
  });
}

int listen(rpcrdma_loop* loop, const char* address, const char* options,
           const rpcrdma_handlers* handlers, rpcrdma_listener** out,
           rpcrdma_error* error) noexcept {
  return create(loop, out, error, [&](LoopHandle& owner) {
    return std::make_unique<ListenerHandle>(
        owner, text_of(address), Options::with_environment(text_of(options)), or_none(handlers));
  });
}

int listener_share(rpcrdma_listener* listener, rpcrdma_loop* loop, const rpcrdma_handlers* handlers,
                   rpcrdma_listener** out, rpcrdma_error* error) noexcept {
  return create(loop, out, error, [&](LoopHandle& owner) {
    return std::make_unique<ListenerHandle>(owner, self(listener), or_none(handlers));
  });
}

int listener_allow(rpcrdma_listener* listener, const char* networks,
                   rpcrdma_error* error) noexcept {
  return attempt(error, [&] {
    self(listener).allow(text_of(networks));
    return 0;
  });
}

int loop_create(rpcrdma_loop** out, rpcrdma_error* error) noexcept {
  return attempt(error, [out] {
    *out = std::make_unique<LoopHandle>().release();
    return 0;
  });
}

void loop_destroy(rpcrdma_loop* loop) noexcept {
  if (loop != nullptr) {
    std::default_delete<LoopHandle>()(&self(loop));
  }
}

[[gnu::flatten]] int poll(rpcrdma_loop* loop) noexcept {
  return attempt(nullptr, [loop] { return self(loop).poll() ? 1 : 0; }) != 0 ? 1 : 0;
}

void wait(rpcrdma_loop* loop, std::uint64_t timeout_ns) noexcept {
  const bool is_endless = timeout_ns == 0 || timeout_ns >= std::uint64_t{1} << 62;
  self(loop).events.wait(is_endless ? never : read_clock() + Duration(timeout_ns));
}

int describe(rpcrdma_loop* loop, const rpcrdma_program* program, rpcrdma_error* error) noexcept {
  return attempt(error, [&] {
    self(loop).environment.catalog.describe(*program);
    return 0;
  });
}

int register_memory(rpcrdma_loop* loop, void* data, std::size_t size) noexcept {
  const MutableBytes bytes = to_bytes({data, size});
  if (data == nullptr || size == 0 || address_of(bytes) + size < size) {
    return -EINVAL;
  }
  return attempt(nullptr,
                 [&] { return self(loop).environment.announced.add(bytes) ? 0 : -EEXIST; });
}

int unregister_memory(rpcrdma_loop* loop, void* data) noexcept {
  const std::uintptr_t address = address_of(to_bytes({data, 0}));
  if (!self(loop).forget_announced(address)) {
    return -EBUSY;
  }
  return self(loop).environment.announced.remove(address) ? 0 : -ENOENT;
}

std::size_t counters(rpcrdma_connection* connection, rpcrdma_counter* out,
                     std::size_t count) noexcept {
  return self(connection).counters({out, count});
}

rpcrdma_buffer* buffer_get(rpcrdma_connection* connection, std::size_t size) noexcept {
  try {
    return self(connection).buffer_get(size);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

[[gnu::flatten]] int call(rpcrdma_connection* connection, const rpcrdma_call* arguments,
                          rpcrdma_reply** reply, rpcrdma_error* error) noexcept {
  return attempt(error, [&] {
    self(connection).call(*arguments, reply);
    return 0;
  });
}

[[gnu::flatten]] int reply(rpcrdma_request* request, const rpcrdma_message* message,
                           void (*done)(void*, int), void* context) noexcept {
  return attempt(nullptr, [&] {
    return -raw(owner_of(request).reply(self(request), *message, done, context));
  });
}

[[gnu::flatten]] void release(rpcrdma_reply* handle) noexcept {
  owner_of(handle).release(self(handle));
}

rpcrdma_resend resend_kind(rpcrdma_request* request) noexcept {
  return owner_of(request).resend_kind(self(request));
}

int is_memory_awaited(rpcrdma_loop* loop) noexcept {
  return self(loop).environment.budget->has_claim_waiters() ? 1 : 0;
}

constexpr rpcrdma_ops table{
    .version = RPCRDMA_TRANSPORT_VERSION,
    .loop_create = loop_create,
    .loop_destroy = loop_destroy,
    .poll = poll,
    .descriptor = [](rpcrdma_loop* loop) noexcept { return self(loop).events.descriptor(); },
    .wake = [](rpcrdma_loop* loop) noexcept { self(loop).events.wake(); },
    .flush = [](rpcrdma_loop* loop) noexcept { self(loop).events.flush(); },
    .describe = describe,
    .register_memory = register_memory,
    .unregister_memory = unregister_memory,
    .connect = connect,
    .listen = listen,
    .listener_info = [](rpcrdma_listener* listener) noexcept { return &self(listener).info(); },
    .listener_share = listener_share,
    .listener_drain = [](rpcrdma_listener* listener, void (*done)(void*),
                         void* context) noexcept { self(listener).drain(done, context); },
    .listener_close = [](rpcrdma_listener* listener) noexcept { self(listener).close(); },
    .close = [](rpcrdma_connection* connection) noexcept { self(connection).close(); },
    .info = [](rpcrdma_connection* connection) noexcept { return &self(connection).info(); },
    .counters = counters,
    .set_context = [](rpcrdma_connection* connection,
                      void* context) noexcept { self(connection).set_context(context); },
    .buffer_get = buffer_get,
    .buffer_put = [](rpcrdma_connection* connection,
                     rpcrdma_buffer* buffer) noexcept { self(connection).buffer_put(buffer); },
    .call = call,
    .cancel = [](rpcrdma_reply* handle) noexcept { owner_of(handle).cancel(self(handle)); },
    .release = release,
    .reply = reply,
    .drop = [](rpcrdma_request* request) noexcept { owner_of(request).drop(self(request)); },
    .set_log = set_log_sink,
    .finish = [](rpcrdma_request* request) noexcept { owner_of(request).finish(self(request)); },
    .resend_kind = resend_kind,
    .stop_connecting = [](rpcrdma_connection* client) noexcept { self(client).stop_connecting(); },
    .is_memory_awaited = is_memory_awaited,
    .resume = [](rpcrdma_loop* loop) noexcept { self(loop).events.resume(); },
    .wait = wait,
    .listener_allow = listener_allow,
};

}  // namespace
}  // namespace rpcrdma::capi

const rpcrdma_ops* rpcrdma_transport(unsigned version) {
  return version >= 1 && version <= RPCRDMA_TRANSPORT_VERSION ? &rpcrdma::capi::table : nullptr;
}
