// The connections that each path of each client has at the servers of this process.
//
// A client resends on a path's next connection, which may come by other addresses and to another
// thread. That connection ends the path's older ones, and waits until their calls are answered. So
// a resent WRITE is never overtaken by its original.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "memory/wait_queue.hpp"
#include "wire/private_data.hpp"

namespace rpcrdma::transport {

/// Any thread may use it.
class Identities : Immovable {
  /// The client, the path and the generation.
  using Key = std::tuple<decltype(wire::Identity::client), std::uint16_t, std::uint64_t>;

 public:
  /// One connection, from its request to connect until its calls have been answered.
  class Member : Immovable {
   public:
    /// `waker` hears when either answer below changes. Throws std::bad_alloc.
    Member(Identities& all, const wire::Identity& identity, memory::Waker& waker);
    ~Member();

    /// The path has a connection that is as new or newer.
    [[nodiscard]] bool is_superseded() const { return is_superseded_; }
    /// No older connection of the path is left.
    [[nodiscard]] bool is_oldest() const { return is_oldest_; }

   private:
    [[nodiscard]] bool has_same_path(const Key& other) const {
      return std::get<0>(key_) == std::get<0>(other) && std::get<1>(key_) == std::get<1>(other);
    }

    Identities& all_;
    Key key_;
    memory::Waker& waker_;
    bool has_joined_ = false;
    std::atomic<bool> is_superseded_{false};
    std::atomic<bool> is_oldest_{false};
  };

 private:
  std::mutex mutex_;
  std::map<Key, Member*> members_;
};

}  // namespace rpcrdma::transport
