#include "rdma_server.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"

namespace rpcrdma::gateway {
namespace {

/// Its addresses as alternatives, with their port unless that is 0.
std::string in_numbers(HostName& host) {
  const std::vector<Address> addresses = host.addresses();
  std::string text;
  for (const Address& address : addresses) {
    text += (text.empty() ? "[" : "+") + address.host();
  }
  const std::uint16_t port = addresses.front().port();
  return port != 0 ? fmt::format("{}]:{}", text, port) : text + "]";
}

}  // namespace

RdmaServer::RdmaServer(const HostPort& server, const relay::Settings& settings)
    : settings_(settings) {
  const Options& options = settings.options;
  const std::uint16_t port = server.port.value_or(options.port);
  hosts_.emplace_back(server.host, port, options);
  for (const HostPort& further : options.addresses) {
    hosts_.emplace_back(further.host, further.port.value_or(port), options);
  }
  for (const std::string_view local : split_hosts(options.bind)) {
    hosts_.emplace_back(std::string(local), 0, options);
  }
}

void RdmaServer::refresh(Time now) noexcept {
  for (HostName& host : hosts_) {
    host.refresh(now);
  }
}

bool RdmaServer::is_worth_waiting(Time now) {
  return std::ranges::any_of(hosts_, [now](HostName& host) { return host.is_worth_waiting(now); });
}

std::string RdmaServer::address() {
  return in_numbers(hosts_.front());
}

std::string RdmaServer::options() {
  std::string text = settings_.text;
  const std::size_t further = settings_.options.addresses.size();
  std::size_t index = 0;
  for (auto host = std::next(hosts_.begin()); host != hosts_.end(); ++host, ++index) {
    const char* before = index == 0 ? ",addresses=" : "+";
    text += (index == further ? ",bind=" : before) + in_numbers(*host);
  }
  return text;
}

}  // namespace rpcrdma::gateway
