#include "transport/client_transport.hpp"

namespace rpcrdma::transport {

ClientTransport::ClientTransport(std::string_view address, Options options,
                                 const protocol::Environment& environment, Platform& platform)
    : Transport(std::move(options), environment),
      platform_(platform),
      paths_(calls(), this->options()) {
  auto [routes, fabric] = Route::plan(address, this->options(), platform);
  fabric_ = fabric;
  info_.fabric = name_of(fabric);
  info_.peer = routes.front().ends().server.storage();

  wire::Identity identity{.tcp_port = this->options().tcp_port};
  std::array<std::byte, word_size> seed{};
  platform.randomize(identity.client);
  platform.randomize(seed);
  for (Route& route : routes) {
    Path& path =
        paths_.add(*this, std::move(route), identity, load<std::uint32_t>(seed) + identity.path);
    if (routes.size() > 1) {
      path.set_shared();
    }
    connections_.push_back(&path);
    ++identity.path;
  }
  takes_calls_ = true;
}

ClientTransport::~ClientTransport() {
  // One path's calls and requests may lie in another's pool, so all end before any is destroyed.
  std::ranges::for_each(connections_, &ManagedConnection::shut_down);
}

void ClientTransport::start(Time now) {
  Error failure;
  bool has_begun = false;
  for (Path& path : paths_) {
    try {
      path.start(now);
      has_begun = true;
    } catch (const Failure& why) {
      failure = failure ? failure : why.error();
    }
  }
  if (!has_begun) {
    throw Failure(failure);
  }
}

void ClientTransport::close(Time /*now*/) {
  set_closed();
  has_ended_ = true;
  std::ranges::for_each(paths_, &Path::close);
  calls().fail(calls().waiting(), Error(Errc::cancelled));
}

ManagedConnection& ClientTransport::next_connection() {
  Path* path = connections_.size() > 1 ? paths_.least_loaded() : nullptr;
  return path != nullptr ? *path : paths_.primary();
}

bool ClientTransport::is_connected() {
  return std::ranges::count(paths_, Path::State::established, &Path::state) != 0;
}

void ClientTransport::share_calls(Path& path, Time now) {
  if (give_up_at_ != never && !is_connected() && !paths_.has_waiting_calls()) {
    give_up_at_ = never;
  }
  if (paths_.share(path, now)) {
    announce(paths_.primary());
    paths_.primary().poll_soon();
  }
}

void ClientTransport::on_dialling(Time now) {
  if (give_up_at_ == never && !is_connected() && paths_.has_waiting_calls()) {
    give_up_at_ = now + options().reconnect_timeout;
  }
}

void ClientTransport::on_established(Path& path) {
  calls().set_obstacle({});
  if (&path == &paths_.primary()) {
    announce(path);
  }
}

void ClientTransport::on_lost(Path& path, const Error& why, bool was_sound, Time now) {
  if (was_sound || is_connected()) {
    give_up_at_ = never;
  } else if (now >= give_up_at_) {
    give_up_at_ = never;
    paths_.fail_waiting_calls({Errc::connection_lost, why.text.c_str()});
  }
  if (!is_connected()) {
    std::ranges::for_each(paths_, &Path::forget_failure);
    poll_all_soon();
  }
  if (&path == &paths_.primary()) {
    // A detour ends as if it were cancelled, which the user has not done.
    report_loss({why.code == Errc::cancelled ? Errc::connection_lost : why.code, why.text.c_str()});
  }
}

/// A client that has never connected tries each address once, so that a wrong one shows at once.
void ClientTransport::on_dial_failed(Path& path, const Error& why, bool is_first, Time guard_until,
                                     Time now) {
  if (is_connected()) {
    path.log(is_first ? LogLevel::error : LogLevel::debug, why.text);
    if (now >= guard_until + options().reconnect_timeout) {
      // What is left needs this path's addresses.
      path.connection().requester().fail_waiting(why);
    }
    return;
  }
  const bool has_calls = paths_.has_waiting_calls();
  const bool has_more_to_try = std::ranges::any_of(paths_, [has_calls](const Path& each) {
    return !each.has_failed() && (has_calls || each.state() == Path::State::connecting);
  });
  if (has_more_to_try || (has_calls && info_.generation != 0 && now < give_up_at_)) {
    path.log(LogLevel::debug, why.text);
    calls().set_obstacle(why);
    return;
  }
  give_up_at_ = never;
  paths_.fail_waiting_calls(why);
  std::ranges::for_each(paths_, &Path::stop_pausing);
  std::ranges::for_each(paths_, &Path::forget_failure);
  path.log(LogLevel::error, why.text);
  report_loss(why);
}

}  // namespace rpcrdma::transport
