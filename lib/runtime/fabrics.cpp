#include "runtime/fabrics.hpp"

#include <fmt/core.h>
#include <net/if.h>

#include <algorithm>

#include "base/log.hpp"
#include "base/text.hpp"
#include "fabric/iwarp/iwarp.hpp"
#include "fabric/verbs/verbs.hpp"
#include "protocol/channel.hpp"

namespace rpcrdma::runtime {
namespace {

/// The connection manager picks a free port without asking TCP, whose ports iWARP uses.
constexpr int max_ports_tried = 1000;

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

/// Throws Failure if no peer could ever connect. Logs it if no chunk of the usual size would fit.
void check_locked_memory(const Options& options) {
  const memory::Memlock memlock = memory::Memlock::of_process();
  const bool is_first = memory::Budget::of_process().lasting == 0;
  const std::size_t room = memlock.limit - std::min(memlock.limit, is_first ? memlock.pinned : 0);
  const std::size_t pools = protocol::Channel::least_locked(options);
  if (memlock.exempt || room >= pools + 2 * mib) {
    return;
  }
  const std::string remedy = fmt::format("RLIMIT_MEMLOCK is {} KiB; {}", memlock.limit / kib,
                                         memory::how_to_raise_memlock);
  if (room < pools || (is_first && !fabric::verbs::can_lock_connection(
                                       config_for(options), memory::Pages(pools).bytes()))) {
    throw Failure(Errc::locked_memory,
                  "cannot listen on verbs: not even one connection can be locked; " + remedy);
  }
  if (room <= pools + mib) {
    log(options, LogLevel::error, "verbs", "calls of 1 MiB will be refused: " + remedy);
  }
}

Listeners listen_once(const std::vector<Address>& addresses, const std::string& interface,
                      const Options& options) {
  const FabricChoice choice = options.fabric;
  const bool verbs = choice == FabricChoice::verbs ||
                     (choice != FabricChoice::iwarp &&
                      std::ranges::any_of(addresses, fabric::verbs::has_device_at));
  Listeners listeners;
  if (verbs) {
    listen_on(true, addresses, interface, options, listeners);
    check_locked_memory(options);
    listeners.fabric_name = "verbs";
  }
  if (!verbs || choice == FabricChoice::all) {
    listen_on(false, addresses, interface, options, listeners);
    listeners.fabric_name = verbs ? "all" : "iwarp";
  }
  return listeners;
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
  for (int tries = 1;; ++tries) {
    try {
      return listen_once(addresses, interface, options);
    } catch (const Failure& failure) {
      if (addresses.front().port() != 0 || raw(failure.error().code) != EADDRINUSE ||
          tries == max_ports_tried) {
        throw;
      }
    }
  }
}

}  // namespace rpcrdma::runtime
