#pragma once

#include "tirpc/one_way_calls.hpp"

namespace rpcrdma::tirpc {

/// One connection of a loop. Handles may outlast it.
struct SharedHandle {
  explicit SharedHandle(std::shared_ptr<SharedLoop> its_loop,
                        rpcrdma_connection* accepted = nullptr)
      : loop(std::move(its_loop)),
        connection(accepted),
        one_way(*loop, accepted != nullptr ? Role::server : Role::client) {}

  /// With the lock held. Whether a handshake of one of the handle's paths is in progress.
  [[nodiscard]] bool is_connecting() const {
    return connection != nullptr && transport().info(connection)->connecting != 0;
  }

  // As in <rpcrdma/tirpc.h>; these take the lock.
  [[nodiscard]] std::size_t counters(std::span<rpcrdma_counter> out) const;
  [[nodiscard]] const rpcrdma_info* info() const;

  std::shared_ptr<SharedLoop> loop;
  /// Null once it is gone. Guarded by the loop's lock.
  rpcrdma_connection* connection;
  OneWayCalls one_way;
};

}  // namespace rpcrdma::tirpc
