// What a user's connection handle stands for: its calls, and the connections that carry them.
//
// This layer has no socket, thread or clock, and runs none of the user's code. A Driver polls each
// ManagedConnection with the time, and takes from the Transport what the user has to hear.
#pragma once

#include <rpcrdma/transport.h>

#include <boost/container/static_vector.hpp>

#include "transport/managed_connection.hpp"

namespace rpcrdma::transport {

class Transport : Immovable {
 public:
  virtual ~Transport() = default;

  /// Once each of connections() has its driver. Throws Failure.
  virtual void start(Time now) = 0;
  /// Takes a call from calls().draft(), and sends it or makes it wait. If this throws, it has
  /// discarded the call.
  void submit(protocol::Call& call);
  /// As in <rpcrdma/transport.h>.
  void release(protocol::Call& call);
  virtual void close(Time now) = 0;
  void stop_connecting();
  /// The connection whose pool the next message should be built in.
  virtual ManagedConnection& next_connection() { return *connections_.front(); }
  void expire_calls(Time now);
  void poll_all_soon();

  // What the user has yet to hear, in this order.
  [[nodiscard]] bool has_news() const { return has_news_; }
  Error take_loss() { return std::exchange(loss_, {}); }
  bool take_connect() { return std::exchange(has_news_, false) && std::exchange(is_new_, false); }

  protocol::CallQueue& calls() { return calls_; }
  [[nodiscard]] std::span<ManagedConnection* const> connections() const {
    return {connections_.data(), connections_.size()};
  }
  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] const protocol::Environment& environment() const { return environment_; }
  const rpcrdma_info& info();
  /// Of all connections together.
  [[nodiscard]] Counters counters() const;
  /// Whether the user has closed it.
  [[nodiscard]] bool is_closed() const { return is_closed_; }
  /// No connection will be made any more.
  [[nodiscard]] bool has_ended() const { return has_ended_; }
  /// It has ended, and nobody holds anything of it.
  [[nodiscard]] bool can_be_freed() const;

 protected:
  Transport(Options options, const protocol::Environment& environment);

  /// If there are several connections: lends a call to one of them, or lets it wait for one.
  virtual void route(protocol::Call& /*call*/) {}
  /// From now on the user hears nothing, and further calls are refused.
  void set_closed();
  /// Tells the user of a connection that is established.
  void announce(const ManagedConnection& connection);
  void report_loss(const Error& why);

  boost::container::static_vector<ManagedConnection*, max_paths> connections_;
  rpcrdma_info info_{};
  bool takes_calls_ = false;
  bool has_ended_ = false;

 private:
  void on_refused(protocol::Call& call);
  void on_released();

  const Options options_;
  const protocol::Environment& environment_;
  protocol::CallQueue calls_;
  std::array<char, 64> device_{};
  Error loss_;
  bool is_new_ = false;
  bool has_news_ = false;
  bool is_closed_ = false;
};

}  // namespace rpcrdma::transport
