#include "capi/listener_handle.hpp"

#include <fmt/format.h>

#include "base/clock.hpp"
#include "base/per_process.hpp"

namespace rpcrdma::capi {
namespace {

constexpr Duration drain_check_interval = std::chrono::milliseconds(10);

std::unique_ptr<transport::Identities> make_identities() {
  return std::make_unique<transport::Identities>();
}

/// A client's paths may lead to different listeners of one server.
transport::ServerTransport::Context context_of(LoopHandle& loop) {
  return {loop.environment, PerProcess<make_identities>::get()};
}

}  // namespace

ListenerHandle::ListenerHandle(LoopHandle& loop, std::string_view address, const Options& options,
                               const rpcrdma_handlers& handlers)
    : ListenerHandle(
          loop,
          std::make_unique<platform::ListenerSet>(address, options, transport::config_for(options)),
          options, handlers) {
  watch(std::array{listeners_->descriptor()});
  touch();
}

ListenerHandle::ListenerHandle(LoopHandle& loop, std::unique_ptr<platform::ListenerSet> listeners,
                               const Options& options, const rpcrdma_handlers& handlers)
    : loop::Source(loop.events),
      owner_(loop),
      handlers_(handlers),
      listeners_(listeners.get()),
      first_fabric_(listeners->fabric_name()),
      local_(listeners->address()),
      server_(std::move(listeners), options,
              fmt::format("{} on {}", local_.to_string(), first_fabric_), context_of(loop), *this),
      entry_(loop.environment.registry_for(options)) {
  set_passive(true);
  describe(stats::State::listening, read_clock());
}

ListenerHandle::ListenerHandle(LoopHandle& loop, const ListenerHandle& shared,
                               const rpcrdma_handlers& handlers)
    : loop::Source(loop.events),
      owner_(loop),
      handlers_(handlers),
      first_fabric_(shared.first_fabric_),
      local_(shared.local_),
      server_(shared.server_, context_of(loop), *this),
      entry_(nullptr) {
  set_passive(true);
}

const rpcrdma_info& ListenerHandle::info() {
  info_.fabric = server_.is_accepting() ? listeners_->fabric_name() : first_fabric_;
  info_.device = "";
  info_.local = local_.storage();
  return info_;
}

void ListenerHandle::describe(stats::State state, Time now) {
  entry_.describe({state, Role::server, info().fabric, server_.options().process_memory, local_},
                  now);
}

void ListenerHandle::wake() noexcept {
  has_work_ = true;
  loop::Source::wake();
}

void ListenerHandle::drain(void (*done)(void*), void* context) {
  unwatch();
  const Time now = read_clock();
  describe(stats::State::draining, now);
  server_.drain(now);
  drained_ = done;
  drained_context_ = context;
  is_draining_ = true;
  touch();
}

void ListenerHandle::finish_draining(Time now) {
  is_draining_ = !server_.is_drained();
  if (is_draining_) {
    schedule(now + drain_check_interval);
  } else if (drained_ != nullptr) {
    drained_(drained_context_);
  }
}

void ListenerHandle::close() {
  unwatch();
  server_.close();
  is_draining_ = false;
  is_closed_ = true;
  touch();
}

void ListenerHandle::adopt(std::unique_ptr<transport::AcceptedConnection> connection) noexcept {
  try {
    owner_.adopt(std::make_unique<ConnectionHandle>(owner_, std::move(connection), handlers_));
  } catch (const std::exception& failure) {
    server_.complain(failure.what());
  }
}

bool ListenerHandle::poll(Time now) {
  if (is_closed_) {
    owner_.free_later(*this);
    return false;
  }
  if (is_draining_) {
    finish_draining(now);
    return !is_draining_;
  }
  const bool is_due = server_.next_due() <= now ||
                      (has_work_.load(std::memory_order_relaxed) && has_work_.exchange(false));
  if (is_due) {
    describe(stats::State::listening, now);  // for a child of fork(), before it counts a refusal
    for (auto& connection : server_.poll(now)) {
      adopt(std::move(connection));
    }
    describe(stats::State::listening, now);  // the fabric follows the network
  }
  schedule(server_.next_due());
  return is_due;
}

}  // namespace rpcrdma::capi
