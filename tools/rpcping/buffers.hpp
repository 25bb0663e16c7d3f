#pragma once

#include <boost/asio/buffer.hpp>

#include "program.hpp"

namespace rpcrdma::rpcping {

inline boost::asio::const_buffer head_of(const Message& message) {
  return {message.head.data(), message.head_size};
}

inline std::array<boost::asio::const_buffer, 3> buffers_of(const Message& message) {
  const auto [head, data, padding] = message.pieces();
  return {
      {{head.data(), head.size()}, {data.data(), data.size()}, {padding.data(), padding.size()}}};
}

}  // namespace rpcrdma::rpcping
