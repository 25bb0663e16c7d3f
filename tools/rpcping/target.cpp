#include "target.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <future>
#include <thread>

#include "base/text.hpp"
#include "interrupt.hpp"

namespace rpcrdma::rpcping {
namespace {

using namespace std::chrono_literals;

/// getaddrinfo() cannot be stopped, so a thread that is still in it is left behind.
std::vector<Address> resolve_within(const std::string& host, std::uint16_t port, Duration timeout) {
  std::packaged_task task([host, port] { return resolve(host, port); });
  auto answer = task.get_future();
  std::thread(std::move(task)).detach();
  const Time end = std::chrono::steady_clock::now() + timeout;
  while (answer.wait_for(20ms) != std::future_status::ready) {
    if (std::chrono::steady_clock::now() >= end || is_interrupted()) {
      throw Failure(Errc::unknown_host,
                    fmt::format("no name server answered for {} in time; check /etc/resolv.conf, "
                                "or use the host's address",
                                rpcrdma::in_quotes(host)));
    }
  }
  return answer.get();
}

}  // namespace

const std::vector<Device>& devices() {
  static const std::vector<Device> all = fabric::verbs::survey();
  return all;
}

bool is_on_device(const Address& local) {
  return std::ranges::any_of(devices(), [&local](const Device& device) {
    return device.has_reliable_connections &&
           std::ranges::count(device.addresses, local.octets(), &Address::octets) != 0;
  });
}

std::optional<Address> source_for(const Address& server, const Options& options) {
  if (options.bind.empty()) {
    return server.source();
  }
  const std::vector<Address> sources = resolve(std::string(split(options.bind, '+').front()), 0);
  const auto source = std::ranges::find(sources, server.family(), &Address::family);
  return source == sources.end() ? std::nullopt : std::optional(*source);
}

std::vector<Address> look_up(const Settings& settings) {
  const HostPort target = HostPort::parse(settings.address);
  const std::string& host = target.host.empty() ? settings.options.bind : target.host;
  std::vector<Address> addresses =
      resolve_within(host, target.port.value_or(settings.options.port), settings.timeout);
  std::erase_if(addresses, [&settings](const Address& address) {
    return settings.family != AF_UNSPEC && address.family() != settings.family;
  });
  if (addresses.empty()) {
    throw Failure(Errc::unknown_host,
                  fmt::format("{0} has no IPv{1} address; leave out -{1}", rpcrdma::in_quotes(host),
                              settings.family == AF_INET ? 4 : 6));
  }
  return addresses;
}

std::vector<Address> servers_for(const Settings& settings) {
  std::vector<Address> servers = look_up(settings);
  const auto prefer = [&servers](auto is_better) {
    if (servers.size() > 1 && std::ranges::any_of(servers, is_better)) {
      std::erase_if(servers, std::not_fn(is_better));
    }
  };
  const Options& options = settings.options;
  prefer([&options](const Address& server) { return source_for(server, options).has_value(); });
  prefer([&options](const Address& server) {
    const auto source = source_for(server, options);
    return options.fabric != FabricChoice::iwarp && source && is_on_device(*source);
  });
  return servers;
}

}  // namespace rpcrdma::rpcping
