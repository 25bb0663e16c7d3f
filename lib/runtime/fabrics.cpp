#include "runtime/fabrics.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "fabric/iwarp/iwarp.hpp"
#include "fabric/verbs/verbs.hpp"
#include "protocol/channel.hpp"

namespace rpcrdma::runtime {
namespace {

/// The connection manager picks a free port without asking TCP, whose ports iWARP uses.
constexpr int max_ports_tried = 1000;

}  // namespace

fabric::Config config_for(const Options& options) {
  return {.receive_depth = protocol::Channel::receive_depth(options),
          .crc = options.crc,
          .keepalive = options.probe_interval != Duration{}
                           ? options.probe_interval + options.stall_timeout
                           : Duration{},
          .ack_timeout = options.stall_timeout};
}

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

bool Dialer::has_more_after(const Error& why) {
  if (verbs_ && raw(why.code) == EADDRINUSE && ++ports_tried_ < max_ports_tried) {
    --next_;
  }
  return has_more();
}

Error Dialer::explain(const Error& why) const noexcept {
  return Error::with_text(why.code, [&] {
    return fmt::format("cannot connect to {} on {}: {}", servers_.at(next_ - 1).to_string(),
                       fabric_name(), why.text);
  });
}

}  // namespace rpcrdma::runtime
