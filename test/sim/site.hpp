// The world around the transport layer: a server with an address on each of two links, a name
// server, and what stands in for an event loop.
#pragma once

#include <list>

#include "sim/network.hpp"
#include "transport/client_transport.hpp"
#include "transport/server_transport.hpp"

namespace rpcrdma::sim {

/// The server's name stands for its address on the first link.
inline constexpr const char* server_name = "server";
inline constexpr const char* second_address = "192.0.2.2";

class Site final : public transport::Platform, Immovable {
 public:
  explicit Site(const Device& device) : network(std::make_shared<Network>(device)) {}

  /// Dials are refused unless the listener that this returns is there.
  std::unique_ptr<fabric::Listener> listen(const Options& options);
  /// The server's name gets another address, and the old one stops working.
  void move_server() { first_address_ = first_address_ == 1 ? 3 : 1; }
  static std::size_t link_of(const Address& server) { return server.octets().back() == 2 ? 1 : 0; }

  std::vector<Address> resolve(const std::string& host, std::uint16_t port) override;
  Lookup look_up(const std::string& host, std::uint16_t port) override;
  bool is_on_device(const transport::Ends& /*ends*/) override { return true; }
  std::unique_ptr<fabric::Endpoint> dial(transport::Fabric fabric, const transport::Ends& ends,
                                         const fabric::Config& config) override;
  void randomize(MutableBytes bytes) override {
    std::ranges::fill(bytes, std::byte{++last_random_});
  }

  /// Whether the listener has a peer to accept.
  [[nodiscard]] bool has_arrivals() const { return !arrivals_.empty(); }

  std::shared_ptr<Network> network;

 private:
  class Listener;

  std::optional<fabric::Config> server_config_;
  std::deque<std::unique_ptr<fabric::Endpoint>> arrivals_;
  std::uint8_t first_address_ = 1;
  std::uint8_t last_random_ = 0;
};

/// Polls a transport's connections when an event loop would, and at no other time. So a wake-up
/// that the transport forgets to ask for leaves a call waiting.
class Runner : Immovable {
 public:
  /// What the C table's handlers would hear.
  class User {
   public:
    virtual void on_request(protocol::Request& request, transport::ManagedConnection& from) = 0;
    virtual void on_answered(protocol::Request& request) = 0;
    /// It releases the call.
    virtual void on_finished(protocol::Call& call, transport::Transport& transport) = 0;
    /// Each connection that ends, whether the user would hear of it or not.
    virtual void on_ended(const Error& why) = 0;
    /// A pass has had work, and has left out its review.
    virtual void on_steady_pass(transport::ManagedConnection& managed,
                                transport::Transport& transport) = 0;

   protected:
    ~User() = default;
  };

  Runner(std::unique_ptr<transport::Transport> transport, User& user, Time now);

  /// One pass for each connection that is due. False if none was.
  bool step(Time now);
  /// Whether the transport has asked for a pass that it has not had.
  [[nodiscard]] bool is_asked() const;
  [[nodiscard]] Time next_due() const;
  transport::Transport& transport() { return *transport_; }

 private:
  struct Driver final : transport::Driver {
    explicit Driver(transport::ManagedConnection& driven) : managed(driven) {}
    void wake() noexcept override { is_asked = true; }
    void poll_soon() override { is_asked = true; }
    void watch(const fabric::Endpoint& /*endpoint*/) override {}
    void stop_watching() override;

    transport::ManagedConnection& managed;
    Error ended;
    bool is_asked = false;
  };

  bool deliver(transport::ManagedConnection& managed);

  User& user_;
  std::list<Driver> drivers_;
  std::unique_ptr<transport::Transport> transport_;
};

}  // namespace rpcrdma::sim
