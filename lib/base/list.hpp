#pragma once

#include <boost/intrusive/list.hpp>
#include <boost/intrusive/slist.hpp>

namespace rpcrdma {

/// A member that puts its object on one List at a time, and takes it off when it is destroyed.
using ListHook =
    boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <typename T, ListHook T::* hook>
struct List : boost::intrusive::list<T, boost::intrusive::member_hook<T, ListHook, hook>,
                                     boost::intrusive::constant_time_size<false>> {
  /// Boost's also tests for a null link, which a list never has. Each call asks this dozens of
  /// times.
  // NOLINTNEXTLINE(*-derived-method-shadowing-base-method, *-container-size-empty)
  [[nodiscard]] bool empty() const noexcept { return this->begin() == this->end(); }
};

/// For an object that only ever leaves at the front. It costs fewer instructions than a ListHook.
using FifoHook =
    boost::intrusive::slist_member_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>>;

template <typename T, FifoHook T::* hook>
using Fifo = boost::intrusive::slist<
    T, boost::intrusive::member_hook<T, FifoHook, hook>, boost::intrusive::linear<true>,
    boost::intrusive::constant_time_size<false>, boost::intrusive::cache_last<true>>;

/// Takes the first object off the list; null if there is none.
template <typename AnyList>
typename AnyList::pointer take_front(AnyList& list) {
  if (list.empty()) {
    return nullptr;
  }
  auto* first = &list.front();
  list.pop_front();
  return first;
}

}  // namespace rpcrdma
