#pragma once

#include <functional>
#include <future>

#include "base/address.hpp"

namespace rpcrdma {

/// The outcome of resolve(), to come. Destroying it does not wait.
using Lookup = std::future<std::vector<Address>>;

/// Runs resolve() on a thread of its own, since a name server may stay silent for many seconds.
/// `on_done` runs on that thread, once the outcome is there. Throws std::system_error.
Lookup look_up_in_background(
    std::string host, std::uint16_t port, std::function<void()> on_done = [] {});

inline bool is_ready(const Lookup& lookup) {
  return lookup.valid() && lookup.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

/// Whether `host` is a name, and not an address in numeric form.
bool is_name(const std::string& host);

}  // namespace rpcrdma
