// What a user's listener stands for: it admits peers, and drains or closes their connections.
#pragma once

#include "transport/accepted_connection.hpp"
#include "transport/allow_list.hpp"

namespace rpcrdma::transport {

class ServerTransport : Immovable {
 public:
  /// What the listeners of one loop share. Each outlives them.
  struct Context {
    const protocol::Environment& environment;
    Identities& identities;
  };

  /// One that accepts from `listener`. `name` is for the log, and `waker` has poll() called.
  ServerTransport(std::unique_ptr<fabric::Listener> listener, Options options, std::string name,
                  const Context& context, memory::Waker& waker);
  /// One that takes a share of the peers of another, which may be in use on another thread.
  ServerTransport(const ServerTransport& shared, const Context& context, memory::Waker& waker);
  ~ServerTransport() { stop_accepting(); }

  /// For each edge of the listener's descriptor, after a wake, and at next_due(). Returns the new
  /// peers of this loop. Their owner gives each a driver, and starts it.
  std::vector<std::unique_ptr<AcceptedConnection>> poll(Time now);
  [[nodiscard]] Time next_due() const { return std::min(retry_at_, sweep_at_); }

  // As in <rpcrdma/transport.h>.
  void drain(Time now);
  [[nodiscard]] bool is_drained() const;
  void close();
  /// Any thread may call this one. Throws Failure.
  void allow(std::string_view networks) const { allowed_->replace(networks); }

  /// Whether it still has its listener. A share has none.
  [[nodiscard]] bool is_accepting() const { return listener_ != nullptr; }
  [[nodiscard]] const Options& options() const { return options_; }
  void complain(std::string_view text) const noexcept;

 private:
  Balancer::Member& join();
  void stop_accepting();
  void accept(Time now);
  void admit(std::unique_ptr<fabric::Endpoint> endpoint);
  void turn_away(stats::Refusal cause, std::string_view text) const;
  void sweep(Time now);
  void follow_allow_list();
  [[nodiscard]] bool check_allowed(const AllowList::Networks& allowed, const Address& peer) const;

  const Options options_;
  const std::string name_;
  Context context_;
  std::unique_ptr<fabric::Listener> listener_;
  std::shared_ptr<Balancer> balancer_;
  memory::Waker& waker_;
  std::shared_ptr<AllowList> allowed_;
  /// The version of `allowed_` that all of `connections_` have been checked against.
  std::shared_ptr<const AllowList::Networks> enforced_;
  Balancer::Member& member_;
  List<AcceptedConnection, &AcceptedConnection::sibling> connections_;
  Time retry_at_ = never;
  Time sweep_at_ = never;
};

}  // namespace rpcrdma::transport
