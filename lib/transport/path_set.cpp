#include "transport/path_set.hpp"

namespace rpcrdma::transport {
namespace {

using protocol::Call;

protocol::Requester& requester_of(Path& path) {
  return path.connection().requester();
}

bool must_stay(const Call& call, const Path& path, Time now) {
  return needs_same_addresses(call) || (needs_next_connection(call) && path.guards_resends(now));
}

}  // namespace

PathSet::PathSet(protocol::CallQueue& calls, const Options& options)
    : calls_(calls),
      buckets_(std::bit_ceil(std::size_t{options.credits}) * 4),
      lent_({buckets_.data(), buckets_.size()}) {}

void PathSet::route(Call& call) {
  call.is_pinned = call.in_order || binding::is_tied_to_connection(call.message);
  calls_.waiting().push_back(call);
  dispatch();
  std::ranges::for_each(paths_, &Path::want);
  if (!calls_.waiting().empty()) {
    primary_->poll_soon();  // some pass has to set a timer for the call's deadline
  }
}

bool PathSet::share(Path& path, Time now) {
  if (paths_.size() == 1) {
    return false;
  }
  const bool has_changed = !primary_->is_usable() && choose_primary(now);
  if (path.may_have_surplus && requester_of(path).has_waiting() &&
      (!path.is_usable() || requester_of(path).is_blocked())) {
    take_back_from(path, now);
  }
  if (!calls_.waiting().empty()) {
    dispatch();
  }
  return has_changed;
}

/// The primary path keeps its place while it has a pinned call that cannot leave, or is delivering
/// one on a detour. Later ones would overtake that call.
bool PathSet::choose_primary(Time now) {
  Path& old = *primary_;
  const auto next = std::ranges::find_if(paths_, &Path::is_usable);
  if (next == paths_.end() || old.connection().was_established() ||
      std::ranges::any_of(requester_of(old).waiting(), [&](const Call& call) {
        return call.is_pinned && must_stay(call, old, now) &&
               (old.guards_resends(now) || !next->route().is_twin_of(old.route()));
      })) {
    return false;
  }
  primary_ = &*next;
  requester_of(old).give_back([](const Call& call) { return call.is_pinned; });
  return true;
}

void PathSet::take_back_from(Path& path, Time now) {
  protocol::Requester& requester = requester_of(path);
  // The first call of a path that is blocked keeps its place in the queue for memory.
  const Call* first = path.is_usable() ? &requester.waiting().front() : nullptr;
  path.may_have_surplus = false;
  requester.give_back([&](const Call& call) {
    if (&call == first || call.is_pinned) {
      return false;
    }
    const bool stays = must_stay(call, path, now) || lent_.count(call.rpc.xid) > 1;
    path.may_have_surplus |= stays;
    return !stays;
  });

  const auto twin = std::ranges::find_if(paths_, [&path](const Path& other) {
    return other.is_usable() && other.route().is_twin_of(path.route());
  });
  if (!path.is_usable() && !path.guards_resends(now) && twin != paths_.end()) {
    const auto moves = [](const Call& call) {
      return !call.is_pinned && needs_same_addresses(call);
    };
    requester.give_back(moves);
    calls_.waiting().remove_and_dispose_if(moves, [&](Call* call) { lend(*call, *twin); });
  }
}

void PathSet::dispatch() {
  protocol::Calls& waiting = calls_.waiting();
  while (!waiting.empty()) {
    Call& call = waiting.front();
    Path* path = choose(call);
    if (path == nullptr) {
      break;
    }
    waiting.pop_front();
    lend(call, *path);
  }
  for (Path& path : paths_) {
    if (!waiting.empty() && path.is_usable() && !requester_of(path).has_waiting()) {
      requester_of(path).wait_for_credit();
      if (!path.is_usable()) {
        path.poll_soon();
      }
    }
  }
}

Path* PathSet::choose(Call& call) {
  const auto twin = lent_.find(call.rpc.xid);
  call.follows_original |= twin != lent_.end();
  if (call.is_pinned) {
    return primary_;
  }
  if (twin != lent_.end()) {
    return &*std::ranges::find_if(
        paths_, [&twin](Path& path) { return &requester_of(path) == twin->requester; });
  }
  // A message in a path's own pool is registered there already.
  for (Path& path : paths_) {
    if (path.connection().pool().owns(call.staged.get()) && path.has_room()) {
      return &path;
    }
  }
  Path* least = least_loaded();
  return least != nullptr && least->has_room() ? least : nullptr;
}

Path* PathSet::least_loaded() {
  const auto rank = [](Path& path) {
    return std::tuple(!path.is_usable(), !path.has_room(), requester_of(path).load(),
                      path.last_turn);
  };
  Path& best = *std::ranges::min_element(paths_, {}, rank);
  best.last_turn = ++turns_;
  return best.is_usable() ? &best : nullptr;
}

/// The primary path takes any number of pinned calls.
void PathSet::grow_buckets() try {
  std::vector<ByXid::bucket_type> more(buckets_.size() * 4);
  lent_.rehash({more.data(), more.size()});
  buckets_.swap(more);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): lookups are only slower
}

void PathSet::lend(Call& call, Path& path) {
  if (requester_of(path).load() > buckets_.size()) {
    grow_buckets();
  }
  lent_.insert(call);
  path.may_have_surplus |= !call.is_pinned;
  requester_of(path).lend(call);
  path.poll_soon();
}

bool PathSet::has_waiting_calls() const {
  return !calls_.waiting().empty() || std::ranges::any_of(paths_, [](const Path& path) {
    return path.connection().requester().has_waiting();
  });
}

void PathSet::fail_waiting_calls(const Error& why) {
  for (Path& path : paths_) {
    requester_of(path).fail_waiting(why);
  }
  calls_.fail(calls_.waiting(), why);
}

}  // namespace rpcrdma::transport
