#pragma once

#include <boost/intrusive/set.hpp>
#include <type_traits>

namespace rpcrdma::relay {

/// Like ListHook, for a SortedSet.
using SetHook =
    boost::intrusive::set_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <typename T, auto key>
struct KeyOf {
  using type = std::remove_cvref_t<decltype(std::declval<T>().*key)>;
  const type& operator()(const T& object) const { return object.*key; }
};

/// Objects in the order of their member `key`, and among equal keys in the order of insertion.
/// It never allocates, and no choice of keys makes it slow.
template <typename T, SetHook T::* hook, auto key>
using SortedSet = boost::intrusive::multiset<T, boost::intrusive::member_hook<T, SetHook, hook>,
                                             boost::intrusive::constant_time_size<false>,
                                             boost::intrusive::key_of_value<KeyOf<T, key>>>;

}  // namespace rpcrdma::relay
