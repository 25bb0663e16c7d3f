// Shares the peers of one listener out among the loops that serve it.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/doorbell.hpp"
#include "fabric/fabric.hpp"

namespace rpcrdma::runtime {

/// Any thread may use it. Its lock is taken when a connection begins or ends, and at no other time.
class Rota : public std::enable_shared_from_this<Rota>, Immovable {
 public:
  class Member;

  /// Counts one connection for as long as it lives.
  using Place = std::shared_ptr<void>;

  struct Arrival {
    Place place;
    std::unique_ptr<fabric::Endpoint> endpoint;
  };

  class Member {
   public:
    /// Rings when there is something to take(). It goes when the member leaves.
    std::optional<Doorbell> doorbell{std::in_place};

   private:
    friend class Rota;
    std::vector<Arrival> inbox_;
    std::size_t connections_ = 0;
  };

  explicit Rota(std::size_t max_connections) : vacancies_(max_connections) {}

  /// Throws Failure.
  Member& join();
  void leave(Member& member);

  /// Gives the peer to the member that has fewest. False, and it is turned away, if all is full.
  bool assign(std::unique_ptr<fabric::Endpoint> endpoint);
  std::vector<Arrival> take(Member& member);

 private:
  std::mutex mutex_;
  std::list<Member> members_;
  std::size_t vacancies_;
};

}  // namespace rpcrdma::runtime
