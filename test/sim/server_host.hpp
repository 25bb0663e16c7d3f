#pragma once

#include "sim/site.hpp"

namespace rpcrdma::sim {

/// A ServerTransport on a site, and a runner for each of its peers.
class ServerHost final : public memory::Waker, Immovable {
 public:
  ServerHost(Site& site, Options options, const protocol::Environment& environment,
             Runner::User& user)
      : site_(site), options_(std::move(options)), environment_(environment), user_(user) {}

  void start() {
    server_.emplace(site_.listen(options_), options_, "", Context{environment_, identities_},
                    *this);
  }
  /// Its connections end. They stay here for as long as the user holds anything of them.
  void stop() {
    server_->close();
    server_.reset();
  }
  [[nodiscard]] bool is_up() const { return server_.has_value(); }

  /// False if nothing was due.
  bool step(Time now) {
    bool any = server_ && (std::exchange(is_woken_, false) || site_.has_arrivals() ||
                           server_->next_due() <= now);
    if (any) {
      for (auto& connection : server_->poll(now)) {
        peers.emplace_back(std::move(connection), user_, now);
      }
    }
    for (Runner& peer : peers) {
      any |= peer.step(now);
    }
    return any;
  }
  void wake() noexcept override { is_woken_ = true; }

 private:
  using Context = transport::ServerTransport::Context;

  Site& site_;
  Options options_;
  const protocol::Environment& environment_;
  Runner::User& user_;
  transport::Identities identities_;
  bool is_woken_ = false;
  std::optional<transport::ServerTransport> server_;

 public:
  std::list<Runner> peers;
};

}  // namespace rpcrdma::sim
