#include "tirpc/shared_handle.hpp"

#include <algorithm>
#include <array>

namespace rpcrdma::tirpc {

std::uint64_t SharedHandle::counter(std::string_view name) const {
  std::array<rpcrdma_counter, 128> all;  // NOLINT(*-member-init)
  const std::size_t count =
      connection != nullptr ? transport().counters(connection, all.data(), all.size()) : 0;
  const auto present = std::span(all).first(std::min(count, all.size()));
  const auto found = std::ranges::find(present, name, &rpcrdma_counter::name);
  return found != present.end() ? found->value : 0;
}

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
