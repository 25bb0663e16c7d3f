#include "runtime/trunk.hpp"

#include "binding/catalog.hpp"

namespace rpcrdma::runtime {

Link& Trunk::least_loaded() {
  Link* best = nullptr;
  const auto rank = [](Link& link) {
    return std::pair(link.connection().requester().load(), link.last_turn);
  };
  const auto consider = [&](Link& link) {
    if (!link.is_up()) {
      link.want_connection();
    } else if (best == nullptr || rank(link) < rank(*best)) {
      best = &link;
    }
  };
  consider(first_);
  for_others(consider);
  Link& chosen = best != nullptr ? *best : first_;
  chosen.last_turn = ++turns_;
  return chosen;
}

[[gnu::noinline]] Link& Trunk::link_for(const rpcrdma_call& call) {
  Gather message;
  gather(call.message, message);
  if ((call.flags & RPCRDMA_IN_ORDER) != 0 || binding::is_tied_to_connection(message)) {
    return first_;
  }
  // A server's reply cache may know a retransmission only on the connection of its first try.
  const Xid xid{wire::Reader(message).word()};
  if (Link* twin = find([xid](Link& link) { return link.connection().requester().awaits(xid); })) {
    return *twin;
  }
  // A buffer is registered with the connection that it came from, and was chosen as this would be.
  Link* owner = find([&call](Link& link) {
    return link.is_up() && link.connection().channel().bulk.owns(call.message.buffer);
  });
  return owner != nullptr ? *owner : least_loaded();
}

}  // namespace rpcrdma::runtime
