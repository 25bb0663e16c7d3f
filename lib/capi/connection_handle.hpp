// Joins a Transport to an event loop and to the user: it reads the clock, converts arguments, and
// runs the handlers.
#pragma once

#include "capi/call_meter.hpp"
#include "capi/loop_handle.hpp"
#include "transport/transport.hpp"

struct rpcrdma_connection {};

namespace rpcrdma::capi {

class ConnectionHandle final : public rpcrdma_connection, public OwnedHandle {
 public:
  /// Drives one connection of the transport. A request's `owner` is one of these.
  class Source final : public loop::Source, public transport::Driver {
   public:
    Source(ConnectionHandle& handle, transport::ManagedConnection& connection);

    // As in <rpcrdma/transport.h>.
    Errc reply(protocol::Request& request, const rpcrdma_message& message, void (*done)(void*, int),
               void* context);
    void finish(protocol::Request& request);
    void drop(protocol::Request& request);
    [[nodiscard]] rpcrdma_resend resend_kind(const protocol::Request& request) const;

    bool poll(Time now) override;
    void flush() override;
    bool arm() override;
    void signalled(int descriptor, std::uint32_t events) override;

    void poll_soon() override { touch(); }
    void wake() noexcept override { loop::Source::wake(); }
    void watch(const fabric::Endpoint& endpoint) override;
    void stop_watching() override;

   private:
    [[nodiscard]] bool is_unwatched(Time now) const;
    /// Looks for the end of the connection, without waiting for an edge.
    void catch_up();
    void rely_on_edges(bool relies);
    bool deliver();
    bool review(Time now, bool worked);

    ConnectionHandle& handle_;
    transport::ManagedConnection& managed_;
    Time polled_at_;
    bool relies_on_edges_ = false;
    bool is_watching_ = false;
    bool is_on_device_ = false;
  };

  /// Starts the transport. Throws Failure.
  ConnectionHandle(LoopHandle& loop, std::unique_ptr<transport::Transport> transport,
                   const rpcrdma_handlers& handlers);

  // As in <rpcrdma/transport.h>.
  void close() { transport_->close(std::chrono::steady_clock::now()); }
  void stop_connecting() { transport_->stop_connecting(); }
  const rpcrdma_info& info() { return transport_->info(); }
  std::size_t counters(std::span<rpcrdma_counter> out) const;
  void set_context(void* context) { handlers_.context = context; }
  rpcrdma_buffer* buffer_get(std::size_t size);
  void buffer_put(rpcrdma_buffer* buffer);
  /// Throws Failure.
  void call(const rpcrdma_call& arguments, rpcrdma_reply** handle);
  void cancel(protocol::Call& call);
  void release(protocol::Call& call) { transport_->release(call); }

  bool forget_announced(std::uintptr_t address) override;

 private:
  void deliver_news();

  LoopHandle& loop_;
  rpcrdma_handlers handlers_;
  Gather gather_;
  CallMeter sent_;
  CallMeter served_;
  /// Before the transport, which uses them until it has gone.
  std::list<Source> sources_;
  std::unique_ptr<transport::Transport> transport_;
};

void fill(rpcrdma_error* out, const Error& error);

}  // namespace rpcrdma::capi
