#pragma once

#include <bit>
#include <vector>

#include "protocol/call.hpp"

namespace rpcrdma::protocol {

/// Finds the call that a reply belongs to. No two have the same XID.
class CallsInFlight {
 public:
  explicit CallsInFlight(std::size_t most)
      : buckets_(std::bit_ceil(most)), mask_(buckets_.size() - 1) {}

  /// The link that points to the call with that XID, or else a null one where it would go.
  Call*& link_to(Xid xid) {
    Call** link = &buckets_[XidHash()(xid) & mask_];
    while (*link != nullptr && (*link)->rpc.xid != xid) {
      link = &(*link)->next_in_flight;
    }
    return *link;
  }

  static void insert(Call*& link, Call& call) {
    call.next_in_flight = nullptr;
    link = &call;
  }
  static void erase(Call*& link) { link = link->next_in_flight; }

 private:
  std::vector<Call*> buckets_;
  std::size_t mask_;
};

}  // namespace rpcrdma::protocol
