// The C table. No exception gets past it.
#include <rpcrdma/transport.h>

#include "base/log.hpp"
#include "runtime/acceptor.hpp"

namespace rpcrdma::runtime {
namespace {

// Each handle that C sees is the base of the object that it stands for.
Loop& self(rpcrdma_loop* loop) {
  return static_cast<Loop&>(*loop);
}
Link& self(rpcrdma_connection* connection) {
  return static_cast<Link&>(*connection);
}
Acceptor& self(rpcrdma_listener* listener) {
  return static_cast<Acceptor&>(*listener);
}
protocol::Call& self(rpcrdma_reply* reply) {
  return static_cast<protocol::Call&>(*reply);
}
protocol::Request& self(rpcrdma_request* request) {
  return static_cast<protocol::Request&>(*request);
}

Link& owner_of(rpcrdma_reply* reply) {
  return *static_cast<Link*>(self(reply).owner);
}

Link& owner_of(rpcrdma_request* request) {
  return *static_cast<Link*>(self(request).owner);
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

template <typename Object, typename Handle, typename... Arguments>
int create(rpcrdma_loop* loop, Handle** out, Arguments&&... arguments) {
  auto object = std::make_unique<Object>(self(loop), std::forward<Arguments>(arguments)...);
  Handle* handle = object.get();
  self(loop).adopt(std::move(object));
  *out = handle;
  return 0;
}

template <typename Object, typename Handle>
int open(rpcrdma_loop* loop, const char* address, const char* options,
         const rpcrdma_handlers* handlers, Handle** out, rpcrdma_error* error) noexcept {
  return attempt(error, [&] {
    return create<Object>(loop, out, Options::with_environment(text_of(options)), or_none(handlers),
                          text_of(address));
  });
}

int listener_share(rpcrdma_listener* listener, rpcrdma_loop* loop, const rpcrdma_handlers* handlers,
                   rpcrdma_listener** out, rpcrdma_error* error) noexcept {
  return attempt(error,
                 [&] { return create<Acceptor>(loop, out, self(listener), or_none(handlers)); });
}

int loop_create(rpcrdma_loop** out, rpcrdma_error* error) noexcept {
  return attempt(error, [out] {
    *out = std::make_unique<Loop>().release();
    return 0;
  });
}

void loop_destroy(rpcrdma_loop* loop) noexcept {
  if (loop != nullptr) {
    std::default_delete<Loop>()(&self(loop));
  }
}

[[gnu::flatten]] int poll(rpcrdma_loop* loop) noexcept {
  return attempt(nullptr, [loop] { return self(loop).poll() ? 1 : 0; }) != 0 ? 1 : 0;
}

int describe(rpcrdma_loop* loop, const rpcrdma_program* program, rpcrdma_error* error) noexcept {
  return attempt(error, [&] {
    self(loop).environment().catalog.describe(*program);
    return 0;
  });
}

int register_memory(rpcrdma_loop* loop, void* data, std::size_t size) noexcept {
  const MutableBytes bytes = to_bytes({data, size});
  if (data == nullptr || size == 0 || address_of(bytes) + size < size) {
    return -EINVAL;
  }
  return attempt(nullptr,
                 [&] { return self(loop).environment().announced.add(bytes) ? 0 : -EEXIST; });
}

int unregister_memory(rpcrdma_loop* loop, void* data) noexcept {
  const std::uintptr_t address = address_of(to_bytes({data, 0}));
  for (const auto& source : self(loop).sources()) {
    auto* link = dynamic_cast<Link*>(source.get());
    if (link != nullptr && !link->connection().channel().registrar.forget(address)) {
      return -EBUSY;
    }
  }
  return self(loop).environment().announced.remove(address) ? 0 : -ENOENT;
}

std::size_t counters(rpcrdma_connection* connection, rpcrdma_counter* out,
                     std::size_t count) noexcept {
  const Counters values = self(connection).counters();
  const auto names = std::span(counter_names).first(std::min(count, counter_names.size()));
  std::ranges::transform(names, out, [&values](const auto& each) {
    return rpcrdma_counter{each.first, values.*each.second};
  });
  return counter_names.size();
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
  return attempt(error, [&] { return report(error, self(connection).call(*arguments, reply)); });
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
  try {
    return owner_of(request).connection().channel().catalog.resend_kind(self(request).message);
  } catch (const std::bad_alloc&) {
    return RPCRDMA_RESEND_CACHED;  // safe for any call
  }
}

constexpr rpcrdma_ops table{
    .version = RPCRDMA_TRANSPORT_VERSION,
    .loop_create = loop_create,
    .loop_destroy = loop_destroy,
    .poll = poll,
    .descriptor = [](rpcrdma_loop* loop) noexcept { return self(loop).descriptor(); },
    .wake = [](rpcrdma_loop* loop) noexcept { self(loop).wake(); },
    .flush = [](rpcrdma_loop* loop) noexcept { self(loop).flush(); },
    .describe = describe,
    .register_memory = register_memory,
    .unregister_memory = unregister_memory,
    .connect = open<Link>,
    .listen = open<Acceptor>,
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
};

}  // namespace
}  // namespace rpcrdma::runtime

const rpcrdma_ops* rpcrdma_transport(unsigned version) {
  return version >= 1 && version <= RPCRDMA_TRANSPORT_VERSION ? &rpcrdma::runtime::table : nullptr;
}
