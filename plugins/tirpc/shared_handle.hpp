#pragma once

#include "tirpc/long_replies.hpp"
#include "tirpc/one_way_calls.hpp"

namespace rpcrdma::tirpc {

/// One connection of a loop. Handles may outlast it.
struct SharedHandle {
  explicit SharedHandle(std::shared_ptr<SharedLoop> its_loop,
                        rpcrdma_connection* accepted = nullptr)
      : loop(std::move(its_loop)),
        connection(accepted),
        one_way(*loop, accepted != nullptr ? Role::server : Role::client),
        long_replies(*loop) {}

  /// With the lock held. Whether a handshake of one of the handle's paths is in progress.
  [[nodiscard]] bool is_connecting() const {
    return connection != nullptr && transport().info(connection)->connecting != 0;
  }

  /// With the lock held. 0 once the connection is gone.
  [[nodiscard]] std::uint64_t counter(std::string_view name) const;

  // As in <rpcrdma/tirpc.h>; these take the lock.
  [[nodiscard]] std::size_t counters(std::span<rpcrdma_counter> out) const;
  [[nodiscard]] const rpcrdma_info* info() const;

  std::shared_ptr<SharedLoop> loop;
  /// Null once it is gone. Guarded by the loop's lock.
  rpcrdma_connection* connection;
  OneWayCalls one_way;
  LongReplies long_replies;
};

}  // namespace rpcrdma::tirpc
