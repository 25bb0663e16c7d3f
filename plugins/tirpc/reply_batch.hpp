// Decides when a server's replies may wait for one another, to leave in one system call.
//
// Nobody polls while a routine runs, so a reply that is held waits for all of the next routine.
// That is risked only within a run of calls of one quick procedure on one connection.
#pragma once

#include <rpcrdma/transport.h>

#include <array>
#include <optional>
#include <utility>

#include "base/types.hpp"

namespace rpcrdma::tirpc {

class ReplyBatch {
 public:
  /// Before a routine runs: whether to hold its reply. `next` is the request that follows, if it
  /// is from the same connection.
  bool begin(const rpcrdma_request& request, const rpcrdma_request* next) {
    running_ = procedure_of(request);
    holds_ = next != nullptr && procedure_of(*next) == running_ && quick_ == running_ &&
             held_ + 1 < max_size;
    return holds_;
  }

  /// After it, or after anything else: whether replies that are held have to leave now.
  bool end(Duration took) {
    if (running_) {
      quick_ = took < max_quick ? running_ : std::nullopt;
      running_.reset();
    }
    held_ += holds_ ? 1 : 0;
    return !(std::exchange(holds_, false) && quick_) && std::exchange(held_, 0) != 0;
  }

 private:
  using Procedure = std::array<std::uint32_t, 3>;

  /// So that the client has something to do while the rest are served.
  static constexpr unsigned max_size = 8;
  static constexpr std::chrono::microseconds max_quick{20};

  static Procedure procedure_of(const rpcrdma_request& request) {
    return {request.program, request.version, request.procedure};
  }

  std::optional<Procedure> running_;
  /// The last one that ran, if it was quick.
  std::optional<Procedure> quick_;
  unsigned held_ = 0;
  bool holds_ = false;
};

}  // namespace rpcrdma::tirpc
