// A server such as ypserv forks to answer a long call. The connection stays with the parent, so the
// child encodes its reply into a file in memory, and passes that back.
#pragma once

#include <rpc/rpc.h>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/types.hpp"

namespace rpcrdma::tirpc {

/// Names one call among all that a listener has dispatched.
enum class CallNumber : std::uint64_t {};

class ChildReplies {
 public:
  /// A mapping of the child's file.
  class Reply : Immovable {
   public:
    Reply(CallNumber its_call, const Descriptor& file);
    ~Reply();

    const CallNumber call;
    /// Empty if the file could not be mapped.
    Bytes bytes;
  };

  /// Throws Failure.
  ChildReplies();

  /// In the child. Throws Failure.
  void send(CallNumber call, rpc_msg& message, std::size_t max_size) const;

  /// Readable while take() has something.
  [[nodiscard]] int descriptor() const { return parents_end_.get(); }
  /// False if there is none.
  bool take(std::optional<Reply>& reply) const;

 private:
  Descriptor parents_end_;
  Descriptor childs_end_;
  KnownFile known_childs_end_;
};

}  // namespace rpcrdma::tirpc
