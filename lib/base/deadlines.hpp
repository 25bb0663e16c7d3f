#pragma once

#include <algorithm>
#include <boost/intrusive/set.hpp>

#include "base/list.hpp"
#include "base/types.hpp"

namespace rpcrdma {

/// A base for what Deadlines holds.
class Timed : Immovable {
 public:
  /// It must not change while Deadlines has it.
  Time deadline = never;

 private:
  friend class Deadlines;

  ListHook in_list_;
  boost::intrusive::set_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>
      in_tree_;
};

/// Finds the earliest deadline. Callers tend to use one timeout, so most deadlines come in order
/// and go in a list. Only the others pay for a tree.
class Deadlines {
 public:
  void add(Timed& timed) {
    if (in_order_.empty() || in_order_.back().deadline <= timed.deadline) [[likely]] {
      in_order_.push_back(timed);
    } else {
      add_to_tree(timed);
    }
  }
  /// It need not have been added.
  static void remove(Timed& timed) {
    if (timed.in_list_.is_linked()) {
      timed.in_list_.unlink();
    } else if (timed.in_tree_.is_linked()) {
      remove_from_tree(timed);
    }
  }

  [[nodiscard]] Time next() const {
    return std::min(in_order_.empty() ? never : in_order_.front().deadline,
                    others_.empty() ? never : others_.begin()->deadline);
  }
  /// There has to be one.
  Timed& take_next() {
    Timed& first = !in_order_.empty() && in_order_.front().deadline == next() ? in_order_.front()
                                                                              : *others_.begin();
    remove(first);
    return first;
  }

 private:
  struct DeadlineOf {
    using type = Time;
    Time operator()(const Timed& timed) const { return timed.deadline; }
  };

  [[gnu::noinline]] void add_to_tree(Timed& timed) { others_.insert(others_.end(), timed); }
  [[gnu::noinline]] static void remove_from_tree(Timed& timed) { timed.in_tree_.unlink(); }

  List<Timed, &Timed::in_list_> in_order_;
  boost::intrusive::multiset<
      Timed, boost::intrusive::member_hook<Timed, decltype(Timed::in_tree_), &Timed::in_tree_>,
      boost::intrusive::constant_time_size<false>, boost::intrusive::key_of_value<DeadlineOf>>
      others_;
};

}  // namespace rpcrdma
