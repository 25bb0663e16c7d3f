#include "runtime/fabrics.hpp"

#include <fmt/core.h>
#include <net/if.h>

#include <algorithm>

#include "base/text.hpp"
#include "fabric/iwarp/iwarp.hpp"
#include "fabric/verbs/verbs.hpp"
#include "protocol/channel.hpp"

namespace rpcrdma::runtime {
namespace {

fabric::Config config_for(const Options& options) {
  return {.receive_depth = protocol::Channel::receive_depth(options),
          .crc = options.crc,
          .keepalive = options.probe_interval != Duration{}
                           ? options.probe_interval + options.stall_timeout
                           : Duration{},
          .ack_timeout = options.stall_timeout};
}

/// A host's addresses, or the two wildcards, may include a family that is turned off here.
bool is_unavailable(Errc code) {
  return raw(code) == EAFNOSUPPORT || raw(code) == EADDRNOTAVAIL || code == Errc::no_device;
}

/// Takes `%interface` off the host. For a link-local address that is the scope, and stays.
std::string take_interface(std::string& host) {
  const std::size_t percent = host.find('%');
  if (percent == std::string::npos || lowered(host).starts_with("fe80:")) {
    return {};
  }
  std::string interface = host.substr(percent + 1);
  if (::if_nametoindex(interface.c_str()) == 0) {
    throw Failure(Errc::invalid_argument,
                  fmt::format("there is no network interface {}", quoted(interface)));
  }
  host.resize(percent);
  return interface;
}

void listen_on(bool verbs, const std::vector<Address>& addresses, const std::string& interface,
               const Options& options, Listeners& out) {
  const std::size_t before = out.all.size();
  Error last;
  for (const Address& address : addresses) {
    try {
      const bool dual_stack = !verbs && address.is_wildcard() && addresses.size() > 1;
      Binding binding{verbs, dual_stack, interface,
                      out.all.empty() ? address : address.with_port(out.all.front().address.port()),
                      nullptr};
      binding.open(options);
      out.all.push_back(std::move(binding));
      if (dual_stack) {
        break;  // a socket on that of IPv6 serves IPv4 too
      }
    } catch (const Failure& failure) {
      last = {failure.error().code,
              fmt::format("cannot listen on {}: {}", verbs ? "verbs" : "iwarp", failure.what())};
      if (!is_unavailable(last.code)) {
        throw Failure(last);
      }
    }
  }
  if (out.all.size() == before) {
    throw Failure(last);
  }
}

}  // namespace

Dialer::Dialer(std::string_view address, const Options& options) : config_(config_for(options)) {
  const HostPort target = HostPort::parse(address);
  if (target.host.empty()) {
    throw Failure(Errc::invalid_argument,
                  fmt::format("address {} names no host to connect to", quoted(address)));
  }
  servers_ = resolve(target.host, target.port.value_or(options.port));
  if (!options.bind.empty()) {
    sources_ = resolve(options.bind, 0);
    std::erase_if(servers_, [this](const Address& server) { return !source_for(server); });
    if (servers_.empty()) {
      throw Failure(Errc::invalid_argument,
                    "the option `bind` and the server's address are not of the same IP version");
    }
  }

  verbs_ = options.fabric == FabricChoice::verbs;
  if (options.fabric == FabricChoice::automatic || options.fabric == FabricChoice::all) {
    std::vector<Address> on_devices;
    std::ranges::copy_if(servers_, std::back_inserter(on_devices), [this](const Address& server) {
      const auto source = sources_.empty() ? server.source() : source_for(server);
      return source && fabric::verbs::has_device_at(*source);
    });
    if (!on_devices.empty()) {
      verbs_ = true;
      servers_ = std::move(on_devices);
    }
  }
}

std::optional<Address> Dialer::source_for(const Address& server) const {
  const auto source = std::ranges::find(sources_, server.family(), &Address::family);
  return source == sources_.end() ? std::nullopt : std::optional(*source);
}

std::unique_ptr<fabric::Endpoint> Dialer::dial() {
  for (;;) {
    const Address& server = servers_.at(next_++);
    try {
      return (verbs_ ? fabric::verbs::dial : fabric::iwarp::dial)(server, source_for(server),
                                                                  config_);
    } catch (const Failure& failure) {
      if (!has_more()) {
        throw Failure(explain(failure.error()));
      }
    }
  }
}

Error Dialer::explain(const Error& why) const {
  return {why.code, fmt::format("cannot connect to {} on {}: {}",
                                servers_.at(next_ - 1).to_string(), fabric_name(), why.text)};
}

void Binding::open(const Options& options) {
  fabric::Config config = config_for(options);
  config.dual_stack = dual_stack;
  config.interface = interface;
  listener = (verbs ? fabric::verbs::listen : fabric::iwarp::listen)(address, config);
  address = listener->address();
}

Listeners listen(std::string_view address, const Options& options) {
  HostPort target = HostPort::parse(address);
  const std::string interface = take_interface(target.host);
  const std::vector<Address> addresses =
      resolve(target.host.empty() ? options.bind : target.host, target.port.value_or(options.port));
  const FabricChoice choice = options.fabric;
  const bool verbs = choice == FabricChoice::verbs ||
                     (choice != FabricChoice::iwarp &&
                      std::ranges::any_of(addresses, fabric::verbs::has_device_at));
  Listeners listeners;
  if (verbs) {
    listen_on(true, addresses, interface, options, listeners);
    listeners.fabric_name = "verbs";
  }
  if (!verbs || choice == FabricChoice::all) {
    listen_on(false, addresses, interface, options, listeners);
    listeners.fabric_name = verbs ? "all" : "iwarp";
  }
  return listeners;
}

}  // namespace rpcrdma::runtime
