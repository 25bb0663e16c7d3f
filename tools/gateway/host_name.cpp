#include "host_name.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"

namespace rpcrdma::gateway {

void HostName::collect() noexcept {
  try {
    if (is_ready(lookup_)) {
      addresses_ = std::exchange(lookup_, {}).get();
    }
  } catch (const std::exception& failure) {
    log(options_, LogLevel::error, "keeping the last known addresses", failure.what());
  }
}

void HostName::refresh(Time now) noexcept {
  const std::lock_guard lock(mutex_);
  collect();
  try {
    if (!lookup_.valid() && is_name(name_)) {
      lookup_ = look_up_in_background(name_, port_);
      wait_until_ = now + std::chrono::seconds(1);
    }
  } catch (const std::exception& failure) {
    log(options_, LogLevel::error, "cannot begin a lookup", failure.what());
  }
}

bool HostName::is_worth_waiting(Time now) {
  const std::lock_guard lock(mutex_);
  collect();
  return lookup_.valid() && now < wait_until_;
}

std::vector<Address> HostName::addresses() {
  const std::lock_guard lock(mutex_);
  collect();
  std::ranges::rotate(addresses_, std::ranges::find(addresses_, preferred_));
  return addresses_;
}

void HostName::prefer(const Address& address) {
  const std::lock_guard lock(mutex_);
  preferred_ = address;
}

}  // namespace rpcrdma::gateway
