#pragma once

#include <boost/intrusive/list.hpp>

namespace rpcrdma {

/// A member that puts its object on one List at a time, and takes it off when it is destroyed.
using ListHook =
    boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <typename T, ListHook T::* hook>
using List = boost::intrusive::list<T, boost::intrusive::member_hook<T, ListHook, hook>,
                                    boost::intrusive::constant_time_size<false>>;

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
