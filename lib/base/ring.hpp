#pragma once

#include <algorithm>
#include <boost/circular_buffer.hpp>
#include <utility>

namespace rpcrdma {

/// A first-in, first-out queue that, unlike std::deque, stops allocating once it has grown.
template <typename T>
class Ring : private boost::circular_buffer<T> {
  using Base = boost::circular_buffer<T>;

 public:
  using Base::back, Base::begin, Base::clear, Base::empty, Base::end, Base::front, Base::pop_front,
      Base::size, Base::operator[];

  void push_back(T value) {
    if (Base::full()) {
      Base::set_capacity(std::max<std::size_t>(8, 2 * size()));
    }
    Base::push_back(std::move(value));
  }
};

}  // namespace rpcrdma
