// One client handle over several connections, for the option `nconnect`.
//
// The handle is the first Link, and its trunk knows the others. Each of them has credits, memory
// and reconnects of its own. Only the first one's handlers hear of connects and disconnects.
#pragma once

#include "runtime/link.hpp"

namespace rpcrdma::runtime {

class Trunk : Immovable {
 public:
  explicit Trunk(Link& first) : first_(first) {}

  void add(Link& link) { others_.push_back(link); }
  [[nodiscard]] bool has_others() const { return !others_.empty(); }

  template <typename Action>
  void for_others(Action action) {
    for (Link& link : others_) {
      action(link);
    }
  }

  /// Of those that are up, the one with the fewest calls; equals take turns. Those that are down
  /// are asked to connect again.
  Link& least_loaded();
  Link& link_for(const rpcrdma_call& call);

 private:
  template <typename Condition>
  Link* find(Condition holds) {
    Link* found = holds(first_) ? &first_ : nullptr;
    for_others([&](Link& link) { found = found == nullptr && holds(link) ? &link : found; });
    return found;
  }

  Link& first_;
  List<Link, &Link::sibling> others_;
  std::uint64_t turns_ = 0;
};

}  // namespace rpcrdma::runtime
