// Joins a ServerTransport to an event loop, and makes a ConnectionHandle of each of its peers.
#pragma once

#include "capi/connection_handle.hpp"
#include "platform/listener_set.hpp"
#include "transport/server_transport.hpp"

struct rpcrdma_listener {};

namespace rpcrdma::capi {

// NOLINTNEXTLINE(misc-multiple-inheritance): its loop owns it and polls it
class ListenerHandle final : public rpcrdma_listener,
                             public OwnedHandle,
                             public loop::Source,
                             public memory::Waker {
 public:
  /// One that listens, and one that takes a share of another's peers. Both throw Failure.
  ListenerHandle(LoopHandle& loop, std::string_view address, const Options& options,
                 const rpcrdma_handlers& handlers);
  ListenerHandle(LoopHandle& loop, const ListenerHandle& shared, const rpcrdma_handlers& handlers);
  ~ListenerHandle() override { unwatch(); }

  // As in <rpcrdma/transport.h>.
  const rpcrdma_info& info();
  void drain(void (*done)(void*), void* context);
  void close();
  void allow(std::string_view networks) const { server_.allow(networks); }

  bool poll(Time now) override;
  void signalled(int /*descriptor*/, std::uint32_t /*events*/) override { has_work_ = true; }
  void wake() noexcept override;

 private:
  ListenerHandle(LoopHandle& loop, std::unique_ptr<platform::ListenerSet> listeners,
                 const Options& options, const rpcrdma_handlers& handlers);

  void adopt(std::unique_ptr<transport::AcceptedConnection> connection) noexcept;
  void finish_draining(Time now);
  void describe(stats::State state, Time now);

  LoopHandle& owner_;
  rpcrdma_handlers handlers_;
  /// `server_` owns them, for as long as it is accepting.
  const platform::ListenerSet* listeners_ = nullptr;
  /// As they were at the start; a share has only these.
  const char* const first_fabric_;
  const Address local_;
  rpcrdma_info info_{};
  std::atomic<bool> has_work_{true};
  transport::ServerTransport server_;
  /// That of a share is not shown.
  stats::ListenerEntry entry_;

  bool is_draining_ = false;
  void (*drained_)(void*) = nullptr;
  void* drained_context_ = nullptr;
  bool is_closed_ = false;
};

}  // namespace rpcrdma::capi
