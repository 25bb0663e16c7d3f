#include "relay/rdma_front.hpp"

#include <fmt/format.h>

#include "relay/descriptor_limit.hpp"
#include "relay/relay.hpp"

namespace rpcrdma::relay {
namespace {

/// One worker's share of the listener.
class RdmaFront final : public Task {
 public:
  RdmaFront(Worker& worker, Backend backend, const DescriptorLimit& limit)
      : Task(worker), backend_(std::move(backend)), limit_(limit) {}

  /// Shares `first`, unless that is null.
  rpcrdma_listener* listen(const std::string& address, const std::string& options,
                           rpcrdma_listener* first) {
    rpcrdma_handlers handlers = Relay::handlers();
    handlers.connected = [](void* front, rpcrdma_connection* connection) noexcept {
      static_cast<RdmaFront*>(front)->on_connected(connection);
    };
    handlers.context = this;
    if (first == nullptr) {
      check(ops().listen, worker().loop(), address.c_str(), options.c_str(), &handlers, &listener_);
    } else {
      check(ops().listener_share, first, worker().loop(), &handlers, &listener_);
    }
    return listener_;
  }

  void run() override {}

  void drain() override {
    const auto drained = [](void* context) noexcept {
      auto& front = *static_cast<RdmaFront*>(context);
      front.end();
      front.run_soon();
    };
    ops().listener_drain(listener_, drained, this);
  }

  void end() override {
    if (listener_ != nullptr) {
      ops().listener_close(std::exchange(listener_, nullptr));
    }
  }

  [[nodiscard]] bool can_be_freed() const override { return listener_ == nullptr; }

 private:
  /// The other handlers get the relay as their context, or do not run.
  void on_connected(rpcrdma_connection* connection) {
    const rpcrdma_info& info = *ops().info(connection);
    try {
      // A connection takes one descriptor on the built-in fabric, and two on a device.
      const std::size_t own = std::string_view(info.device).empty() ? 1 : 2;
      Slots::Slot slot = worker().shared().descriptors.take(own + backend_.descriptors_per_stream,
                                                            limit_.for_clients());
      if (!slot || limit_.is_nearly_reached(ops().descriptor(worker().loop()))) {
        throw Failure(Errc::rejected, "turned away: " + limit_.refusal());
      }
      Relay::serve(worker(), connection, backend_.make_stream(info), std::move(slot));
    } catch (const std::exception& failure) {
      worker().log(LogLevel::error, Address(info.peer), failure.what());
      ops().close(connection);
    }
  }

  Backend backend_;
  DescriptorLimit limit_;
  rpcrdma_listener* listener_ = nullptr;
};

}  // namespace

rpcrdma_listener* open_rdma_front(WorkerPool& pool, const std::string& address,
                                  const Backend& backend) {
  const Settings& settings = pool.settings();
  const DescriptorLimit limit(backend.shares_descriptors);
  const std::size_t max_clients = limit.for_clients() / (1 + backend.descriptors_per_stream);
  const std::string options = fmt::format("{},max_connections_by_nofile={}", settings.text,
                                          max_clients + limit.max_handshakes());
  SharedState& shared = pool.shared();
  shared.max_idle_streams = std::min(shared.max_idle_streams, max_clients / 2);

  rpcrdma_listener* first = nullptr;
  for (Worker& worker : pool.workers()) {
    auto owner = std::make_unique<RdmaFront>(worker, backend, limit);
    RdmaFront& front = *owner;
    worker.adopt(std::move(owner));
    rpcrdma_listener* listener = front.listen(address, options, first);
    first = first != nullptr ? first : listener;
  }
  return first;
}

}  // namespace rpcrdma::relay
