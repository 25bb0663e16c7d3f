// An iWARP connection: MPA's start-up, then a transmitter and a receiver on one socket.
#pragma once

#include "base/descriptor.hpp"
#include "fabric/iwarp/mpa.hpp"
#include "fabric/iwarp/receiver.hpp"

namespace rpcrdma::fabric::iwarp {

class Stream final : public Endpoint {
 public:
  /// The socket does not block. A client's may still be connecting to `peer`.
  Stream(Descriptor socket, Role role, const Address& peer, const Config& config);

  [[nodiscard]] const Properties& properties() const override { return properties_; }
  [[nodiscard]] const Error& error() const override { return error_; }
  void start(Bytes private_data) override;
  void stop() override;
  void close() override;
  std::unique_ptr<Region> register_memory(MutableBytes bytes, Use use, Errc& why) override;
  std::unique_ptr<Window> create_window() override;
  void post(std::span<const Receive> receives) override;
  void post(std::span<const Work> chain) override;
  std::size_t poll(std::span<Completion> out) override;
  [[nodiscard]] Descriptors descriptors() const override {
    Descriptors own;
    own.push_back(socket_.get());
    return own;
  }
  void signalled(int /*descriptor*/) override { receiver_.expect_input(); }
  void rely_on_edges(bool relies) override { relies_on_edges_ = relies; }
  bool arm() override { return true; }
  [[nodiscard]] bool has_unsent() const override;
  [[nodiscard]] bool is_unreachable() const override;
  void nudge() override;

 private:
  class StagWindow;

  enum class State : std::uint8_t {
    connecting,
    awaiting_request,
    prepared,
    awaiting_reply,
    /// The start-up is over, but poll() has not said so.
    accepted,
    open,
    /// Stopped, but poll() has not said so.
    failed,
    closed,
  };

  /// Runs `step`, and ends the connection if it throws Failure.
  template <typename Step>
  void guarded(Step step);
  void on_failure();

  std::optional<Event> advance_start_up();
  bool is_connected();
  void set_reset_on_close(bool resets) const;
  /// Bytes that the socket holds, sent or not.
  [[nodiscard]] int unacknowledged() const;
  std::optional<StartFrame> read_start_frame(StartFrame::Kind kind);
  void write_start_frame(const StartFrame& frame);
  void reject() noexcept;
  void accept_reply(const StartFrame& reply);
  void send_empty_write();
  void open(const StartFrame& peers, bool crc);

  void queue_other_than_send(const Work& work);
  bool transmit();
  /// `count` of `out` are filled already.
  std::size_t report_start_or_end(std::span<Completion> out, std::size_t count);
  [[nodiscard]] std::uint64_t work_done() const;
  void revoke(TaggedBuffer& buffer);

  // What each message touches comes first, to share cache lines.
  Descriptor socket_;
  Role role_;
  State state_;
  bool relies_on_edges_ = false;
  std::uint64_t posted_ = 0;
  std::uint64_t reported_ = 0;
  Error error_;
  Transmitter transmitter_{socket_.get()};
  Receiver receiver_{socket_.get(), placer_};
  Placer placer_{stags_, transmitter_};
  Properties properties_;
  StagTable stags_;
  std::vector<std::byte> start_bytes_;
  StartFrame request_;
  /// A client has said that it is ready to receive, and has not been nudged since.
  bool has_fresh_rtr_ = false;
};

}  // namespace rpcrdma::fabric::iwarp
