// A connection on a device, led through the connection manager's events.
#pragma once

#include "fabric/verbs/queues.hpp"

namespace rpcrdma::fabric::verbs {

class DeviceEndpoint final : public Endpoint {
 public:
  /// A client's. Both throw Failure.
  DeviceEndpoint(const Address& server, const std::optional<Address>& source, const Config& config);
  /// A server's, for a connect request in which the client allowed `reads`.
  DeviceEndpoint(CmId& id, std::vector<std::byte> private_data, std::size_t reads,
                 const Config& config);
  ~DeviceEndpoint() override;

  /// As LoopDevices::adopt().
  void join(LoopDevices& loop, LoopDevices::Hooks hooks);

  [[nodiscard]] const Properties& properties() const override { return properties_; }
  [[nodiscard]] const Error& error() const override { return error_; }
  void start(Bytes private_data) override;
  void stop() override;
  bool has_stopped_sending() override;
  std::unique_ptr<Region> register_memory(MutableBytes bytes, Use use, Errc& why) override;
  std::unique_ptr<Window> create_window() override;
  void post(std::span<const Receive> receives) override;
  void post(std::span<const Work> chain) override;
  std::size_t poll(std::span<Completion> out) override;
  [[nodiscard]] Descriptors descriptors() const override { return {domain_->channel->fd}; }
  void signalled(int /*descriptor*/) override { has_cm_events_ = true; }
  bool arm() override;
  void nudge() override;

 private:
  enum class State : std::uint8_t { resolving, routed, prepared, started, established, stopped };

  void prepare();
  void create_queues(const std::shared_ptr<LoopDevice>& device);
  /// As rdma_accept().
  int accept(rdma_conn_param& parameters);
  void on_established(const rdma_cm_event& event);
  void take_cm_events();
  void handle(const rdma_cm_event& event);
  /// Finds all that has happened, and that the loop may not have seen yet.
  void catch_up();
  std::size_t poll_queues(std::span<Completion> out);
  /// A client's completions wait for the connection manager, which knows why a handshake failed.
  [[nodiscard]] bool reports_completions() const {
    return state_ == State::established ||
           (state_ == State::started && (role_ == Role::server || peer_is_ready_));
  }
  [[nodiscard]] bool have_queues_failed() const;
  void explain_failure();
  /// Notes why the connection ends. What completed before that is still reported.
  void end(Error why);

  LoopDevices* loop_ = nullptr;
  std::function<void()> rouse_;
  std::shared_ptr<Domain> domain_;
  std::optional<Queues> queues_;
  Role role_;
  State state_;
  Properties properties_;
  Error error_;
  LockedMemory locked_memory_;
  /// Only for a server, and only on RoCE once it is prepared.
  std::optional<std::uint8_t> traffic_class_;
  std::uint8_t responder_resources_ = 0;
  std::uint8_t initiator_depth_ = 0;
  bool has_cm_events_ = true;
  bool peer_is_ready_ = false;
  bool is_siw_ = false;
  bool owes_disconnect_ = false;
};

}  // namespace rpcrdma::fabric::verbs
