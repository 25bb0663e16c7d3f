#include "transport/route.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"

namespace rpcrdma::transport {

Route::Route(const HostPort& server, const Options& options, Platform& platform)
    : host_(server.host),
      port_(server.port.value_or(options.port)),
      servers_(platform.resolve(host_, port_)) {}

std::pair<std::vector<Route>, Fabric> Route::plan(std::string_view address, const Options& options,
                                                  Platform& platform) {
  const HostPort first = HostPort::parse(address);
  if (first.host.empty()) {
    throw Failure(Errc::invalid_argument,
                  fmt::format("address {} names no host to connect to", in_quotes(address)));
  }
  std::vector servers{Route(first, options, platform)};
  for (const HostPort& each : options.addresses) {
    servers.push_back({{each.host, each.port.value_or(servers.front().port_)}, options, platform});
  }
  std::vector<std::vector<Address>> locals;
  for (const std::string_view host : split_hosts(options.bind)) {
    locals.push_back(platform.resolve(std::string(host), 0));
  }
  locals.resize(std::max<std::size_t>(locals.size(), 1));

  std::vector<Route> routes;
  bool has_device = false;
  while (routes.size() < std::max({std::size_t{options.nconnect}, servers.size(), locals.size()})) {
    Route route = servers[routes.size() % servers.size()];
    route.locals_ = locals[routes.size() % locals.size()];
    if (!route.set_servers(route.servers_)) {
      throw Failure(Errc::invalid_argument,
                    "the option `bind` and the server's address are not of the same IP version");
    }
    if (options.fabric == FabricChoice::automatic || options.fabric == FabricChoice::all) {
      has_device |= route.keep_to_devices(platform);
    }
    routes.push_back(std::move(route));
  }
  return {std::move(routes),
          has_device || options.fabric == FabricChoice::verbs ? Fabric::verbs : Fabric::iwarp};
}

std::optional<Ends> Route::ends_for(const Address& server) const {
  if (locals_.empty()) {
    return Ends{std::nullopt, server};
  }
  const auto local = std::ranges::find(locals_, server.family(), &Address::family);
  return local == locals_.end() ? std::nullopt : std::optional(Ends{*local, server});
}

bool Route::set_servers(std::vector<Address> servers) {
  std::erase_if(servers, [this](const Address& each) { return !ends_for(each); });
  if (servers.empty()) {
    return false;
  }
  servers_ = std::move(servers);
  current_ = 0;
  return true;
}

bool Route::keep_to_devices(Platform& platform) {
  std::vector<Address> servers = servers_;
  std::erase_if(servers,
                [&](const Address& each) { return !platform.is_on_device(*ends_for(each)); });
  return set_servers(std::move(servers));
}

void Route::begin_round() {
  tried_ = 1;
  if (lookup_ && is_ready(*lookup_)) {
    try {
      set_servers(std::exchange(lookup_, nullptr)->get());
    } catch (const Failure&) {  // NOLINT(*-empty-catch): the old addresses may work again
    }
  }
}

bool Route::try_next() {
  current_ = (current_ + 1) % servers_.size();
  return tried_++ < servers_.size();
}

void Route::on_failed(Platform& platform) noexcept {
  try {
    if (!lookup_ && is_name(host_)) {
      lookup_ = std::make_shared<Lookup>(platform.look_up(host_, port_));
    }
  } catch (const std::exception&) {  // NOLINT(*-empty-catch): the next round tries again
  }
}

}  // namespace rpcrdma::transport
