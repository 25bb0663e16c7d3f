#pragma once

#include <fmt/core.h>

#include "base/lookup.hpp"
#include "base/types.hpp"

namespace rpcrdma::gateway {

/// An RDMA server's latest addresses. Given its name, the library would ask the name server on a
/// worker's thread, and all of that worker's clients would wait for the answer.
class ServerName {
 public:
  ServerName(HostPort name, const std::vector<Address>& addresses)
      : name_(std::move(name)), numeric_(in_numbers(addresses)) {}

  /// Begins a lookup, unless one is under way. Throws std::system_error.
  void refresh(Time now) {
    if (!lookup_.valid() && is_name(name_.host)) {
      lookup_ = look_up_in_background(name_.host, 0);
      wait_until_ = now + patience;
    }
  }

  /// Takes the outcome of the lookup, if it is there. Throws Failure if it has failed.
  void collect() {
    if (is_ready(lookup_)) {
      numeric_ = in_numbers(std::exchange(lookup_, {}).get());
    }
  }

  [[nodiscard]] bool is_worth_waiting(Time now) const {
    return lookup_.valid() && now < wait_until_;
  }

  /// As the table's connect() takes it.
  [[nodiscard]] const std::string& numeric() const { return numeric_; }

 private:
  static constexpr Duration patience = std::chrono::seconds(1);

  [[nodiscard]] std::string in_numbers(const std::vector<Address>& addresses) const {
    std::string hosts;
    for (const Address& address : addresses) {
      hosts += (hosts.empty() ? "" : "+") + address.host();
    }
    return name_.port ? fmt::format("[{}]:{}", hosts, *name_.port) : fmt::format("[{}]", hosts);
  }

  HostPort name_;
  std::string numeric_;
  Lookup lookup_;
  Time wait_until_;
};

}  // namespace rpcrdma::gateway
