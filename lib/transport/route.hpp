#pragma once

#include "transport/platform.hpp"

namespace rpcrdma::transport {

/// Where one path leads: from one host of `bind`, or any, to one listed address of the server. A
/// name can stand for several addresses, which are tried in turn.
class Route {
 public:
  /// One for each path of a client, and the fabric that they all take. Throws Failure.
  static std::pair<std::vector<Route>, Fabric> plan(std::string_view address,
                                                    const Options& options, Platform& platform);

  /// Starts a round of attempts, with the address that was tried last.
  void begin_round();
  /// Moves on to the next address. False if the round is over.
  bool try_next();
  /// The round has failed. A name is looked up again, for a later one.
  void on_failed(Platform& platform) noexcept;

  [[nodiscard]] Ends ends() const { return ends_for(servers_[current_]).value(); }
  /// Whether both are listed with the same addresses.
  [[nodiscard]] bool is_twin_of(const Route& other) const {
    return host_ == other.host_ && port_ == other.port_ && locals_ == other.locals_;
  }

 private:
  Route(const HostPort& server, const Options& options, Platform& platform);

  [[nodiscard]] std::optional<Ends> ends_for(const Address& server) const;
  /// Keeps the addresses that a local address can reach. False, and no change, if there are none.
  bool set_servers(std::vector<Address> servers);
  /// Keeps the addresses that a device reaches. False, and no change, if there are none.
  bool keep_to_devices(Platform& platform);

  std::string host_;
  std::uint16_t port_;
  std::vector<Address> locals_;
  std::vector<Address> servers_;
  std::size_t current_ = 0;
  std::size_t tried_ = 0;
  std::shared_ptr<Lookup> lookup_;
};

}  // namespace rpcrdma::transport
