#include "tirpc/shared_handle.hpp"

#include <array>

namespace rpcrdma::tirpc {

std::size_t SharedHandle::counters(std::span<rpcrdma_counter> out) const {
  if (loop->is_inherited()) {
    return 0;
  }
  const SharedLoop::Lock lock(*loop);
  return connection != nullptr ? transport().counters(connection, out.data(), out.size()) : 0;
}

const rpcrdma_info* SharedHandle::info() const {
  static thread_local rpcrdma_info info{};
  static thread_local std::array<char, 64> device{};
  if (loop->is_inherited()) {
    return nullptr;
  }
  const SharedLoop::Lock lock(*loop);
  if (connection == nullptr) {
    return nullptr;
  }
  info = *transport().info(connection);
  device[std::string_view(info.device).copy(device.data(), device.size() - 1)] = '\0';
  info.device = device.data();
  return &info;
}

}  // namespace rpcrdma::tirpc
