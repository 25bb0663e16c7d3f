// Shares the peers of one listener out among the loops that serve it, within its limits.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/options.hpp"
#include "fabric/fabric.hpp"
#include "memory/wait_queue.hpp"
#include "stats/format.hpp"

namespace rpcrdma::transport {

/// Any thread may use it. Its lock is taken when a connection begins or ends, and at no other time.
class Balancer : public std::enable_shared_from_this<Balancer>, Immovable {
 public:
  /// Counts one connection for as long as it lives.
  using Slot = std::shared_ptr<void>;

  struct AcceptedEndpoint {
    Slot slot;
    std::unique_ptr<fabric::Endpoint> endpoint;
  };

  struct Refusal {
    stats::Refusal cause;
    std::string text;
  };

  /// One loop.
  class Member {
   public:
    explicit Member(memory::Waker& waker) : waker_(&waker) {}

   private:
    friend class Balancer;
    /// Null once the member has left.
    memory::Waker* waker_;
    std::vector<AcceptedEndpoint> inbox_;
    std::size_t connections_ = 0;
  };

  explicit Balancer(const Options& options)
      : max_connections_(options.max_connections),
        max_by_nofile_(options.max_connections_by_nofile),
        max_per_address_(options.max_connections_per_address) {}

  /// `waker` hears when there is something to take().
  Member& join(memory::Waker& waker);
  void leave(Member& member);
  /// Gives the peer to the member that has fewest. Else it is turned away, and this says why.
  std::optional<Refusal> assign(std::unique_ptr<fabric::Endpoint> endpoint);
  std::vector<AcceptedEndpoint> take(Member& member);

 private:
  using Host = std::array<std::uint8_t, 16>;

  void vacate(Member& member, const Host& host);

  const std::size_t max_connections_;
  const std::size_t max_by_nofile_;
  const std::size_t max_per_address_;
  std::mutex mutex_;
  std::list<Member> members_;
  std::size_t connections_ = 0;
  std::map<Host, std::size_t> by_host_;
};

}  // namespace rpcrdma::transport
