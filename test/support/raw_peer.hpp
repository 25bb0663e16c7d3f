#pragma once

#include <deque>
#include <list>

#include "support/stack.hpp"

namespace rpcrdma::test {

/// An end that sends whatever a test tells it to, straight on the fabric.
class RawPeer final : public Party {
 public:
  struct Received {
    Buffer bytes;
    std::optional<Handle> invalidated;
    wire::Header header{};
    Buffer payload{};
  };

  explicit RawPeer(Buffer private_data = hex("f6ab0e18 01 00 03 03"), std::size_t receives = 32)
      : private_data_(std::move(private_data)), receives_(receives) {}
  ~RawPeer() override;

  void send(Bytes message, std::optional<Handle> invalidate = {});
  void send(const wire::Header& header, Bytes payload = {}, std::optional<Handle> invalidate = {});
  void write(const Segment& target, Bytes data);
  /// Returns the sink.
  Bytes read(const Segment& source);
  void post(fabric::Work work);

  /// Offers a copy of `data`; or `size` bytes of 0xee, which written() shows later.
  Segment offer(Bytes data) { return expose(Buffer(data.begin(), data.end()), true); }
  Segment offer_room(std::size_t size) { return expose(Buffer(size, std::byte{0xee}), false); }
  [[nodiscard]] Bytes written(const Segment& offered) const { return offers_.at(offered.handle); }
  [[nodiscard]] fabric::Window* last_window() const { return windows_.back().get(); }

  [[nodiscard]] fabric::Config config() const override { return {64, true}; }
  void attach(std::unique_ptr<fabric::Endpoint> endpoint) override {
    endpoint_ = std::move(endpoint);
  }
  fabric::Endpoint* endpoint() override { return endpoint_.get(); }
  [[nodiscard]] bool is_up() const override { return up_; }
  bool step() override;

  std::deque<Received> inbox;
  bool closed = false;

 private:
  fabric::Receive keep(Buffer bytes, fabric::Use use);
  Segment expose(Buffer bytes, bool readable);
  void on_received(const fabric::Completion& completion);

  Buffer private_data_;
  std::size_t receives_;
  std::list<Buffer> memory_;
  std::vector<std::unique_ptr<fabric::Region>> regions_;
  std::unique_ptr<fabric::Endpoint> endpoint_;
  std::vector<std::unique_ptr<fabric::Window>> windows_;
  std::deque<fabric::Receive> posted_;
  std::map<Handle, Bytes> offers_;
  bool up_ = false;
};

/// Our protocol in `role`, connected to a raw peer.
struct Bench {
  explicit Bench(Role role, std::string_view options = "",
                 Buffer private_data = hex("f6ab0e18 01 00 03 03"), Wiring on = {});

  RawPeer::Received next();

  Wiring wiring;
  Stack ours;
  RawPeer peer;
};

wire::Header header_for(std::uint32_t xid, wire::Procedure procedure = wire::Procedure::msg,
                        std::uint32_t credit = 16);

}  // namespace rpcrdma::test
