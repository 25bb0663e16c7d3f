#include "relay/rdma_front.hpp"

#include "base/log.hpp"
#include "relay/relay.hpp"

namespace rpcrdma::relay {
namespace {

/// One worker's share of the listener.
class RdmaFront final : public Task {
 public:
  RdmaFront(Worker& worker, StreamFactory factory)
      : worker_(worker), factory_(std::move(factory)) {}

  /// Shares `first`, unless that is null.
  rpcrdma_listener* listen(const std::string& address, const Settings& settings,
                           rpcrdma_listener* first) {
    rpcrdma_handlers handlers = Relay::handlers();
    handlers.connected = [](void* front, rpcrdma_connection* connection) noexcept {
      static_cast<RdmaFront*>(front)->on_connected(connection);
    };
    handlers.context = this;
    if (first == nullptr) {
      check(ops().listen, worker_.loop(), address.c_str(), settings.text.c_str(), &handlers,
            &listener_);
    } else {
      check(ops().listener_share, first, worker_.loop(), &handlers, &listener_);
    }
    return listener_;
  }

  void run(std::uint32_t /*events*/) override {}

  void drain() override {
    const auto drained = [](void* context) noexcept {
      auto& front = *static_cast<RdmaFront*>(context);
      front.end();
      front.worker_.touch(front);
    };
    ops().listener_drain(listener_, drained, this);
  }

  void end() override {
    if (listener_ != nullptr) {
      ops().listener_close(std::exchange(listener_, nullptr));
    }
  }

  [[nodiscard]] bool is_spent() const override { return listener_ == nullptr; }

 private:
  /// The other handlers get the relay as their context, or do not run.
  void on_connected(rpcrdma_connection* connection) {
    const rpcrdma_info& info = *ops().info(connection);
    try {
      Relay::serve(worker_, connection, factory_(info));
    } catch (const std::exception& failure) {
      log(worker_.options(), LogLevel::error, Address(info.peer).to_string(), failure.what());
      ops().close(connection);
    }
  }

  Worker& worker_;
  StreamFactory factory_;
  rpcrdma_listener* listener_ = nullptr;
};

}  // namespace

rpcrdma_info open_rdma_front(Crew& crew, const std::string& address, const StreamFactory& factory) {
  rpcrdma_listener* first = nullptr;
  for (Worker& worker : crew.workers()) {
    auto owner = std::make_unique<RdmaFront>(worker, factory);
    RdmaFront& front = *owner;
    worker.adopt(std::move(owner));
    rpcrdma_listener* listener = front.listen(address, crew.settings(), first);
    first = first != nullptr ? first : listener;
  }
  return *ops().listener_info(first);
}

}  // namespace rpcrdma::relay
