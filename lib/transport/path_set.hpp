// The paths of a client, and which of them carries a call.
//
// With one path, that takes every call. With several, each takes only what it can send at once, and
// the rest wait in the CallQueue for the first path that has room. Some calls have no choice:
//
//   in order, RPCSEC_GSS, or binding a session    the primary path
//   an XID that is still in flight                the path that has it
//   a resend that changes data                    the path that lost it, while that guards it
//   a resend that needs the server's cache        a path between the same two addresses
#pragma once

#include <deque>

#include "transport/path.hpp"

namespace rpcrdma::transport {

/// For a call that waits: whether it is a resend that its original must not overtake.
inline bool needs_next_connection(const protocol::Call& call) {
  return (call.transmissions != 0 || call.follows_original) && !call.shape.may_be_overtaken;
}

/// Whether it is a resend that is safe only because the server remembers the original.
inline bool needs_same_addresses(const protocol::Call& call) {
  return call.transmissions != 0 && !call.shape.may_resend;
}

class PathSet : Immovable {
 public:
  PathSet(protocol::CallQueue& calls, const Options& options);

  template <typename... Arguments>
  Path& add(Arguments&&... arguments) {
    paths_.emplace_back(std::forward<Arguments>(arguments)...);
    primary_ = &paths_.front();
    return paths_.back();
  }

  /// For a new call, if there are several paths.
  void route(protocol::Call& call);
  /// Takes from `path` the calls that would wait there for nothing, and lends waiting calls to the
  /// paths that have room. True if another path has become primary.
  bool share(Path& path, Time now);

  /// Of the paths that are usable, the one with the fewest calls; equals take turns. Else null.
  Path* least_loaded();
  Path& primary() { return *primary_; }
  [[nodiscard]] bool has_waiting_calls() const;
  void fail_waiting_calls(const Error& why);

  auto begin() { return paths_.begin(); }
  auto end() { return paths_.end(); }

 private:
  struct XidOfCall {
    using type = Xid;
    Xid operator()(const protocol::Call& call) const { return call.rpc.xid; }
  };
  using ByXid = boost::intrusive::unordered_multiset<
      protocol::Call,
      boost::intrusive::member_hook<protocol::Call, decltype(protocol::Call::by_xid_on_any_path),
                                    &protocol::Call::by_xid_on_any_path>,
      boost::intrusive::constant_time_size<false>, boost::intrusive::key_of_value<XidOfCall>,
      boost::intrusive::hash<protocol::XidHash>, boost::intrusive::power_2_buckets<true>>;

  void take_back_from(Path& path, Time now);
  bool choose_primary(Time now);
  void dispatch();
  void grow_buckets();
  /// Null if the call has to wait.
  Path* choose(protocol::Call& call);
  void lend(protocol::Call& call, Path& path);

  protocol::CallQueue& calls_;
  std::deque<Path> paths_;
  Path* primary_ = nullptr;
  std::uint64_t turns_ = 0;
  /// The calls that paths have, if there are several.
  std::vector<ByXid::bucket_type> buckets_;
  ByXid lent_;
};

}  // namespace rpcrdma::transport
