// A client's handle. Its calls outlive their connections: it decides for how long they wait for a
// new one, and what the user hears of its paths.
//
// The user hears only of the primary path, because that has the backchannel and the RPCSEC_GSS
// contexts. When another path becomes primary, that is a reconnect.
#pragma once

#include "transport/path_set.hpp"
#include "transport/transport.hpp"

namespace rpcrdma::transport {

class ClientTransport final : public Transport {
 public:
  /// Looks up the server's names. Throws Failure.
  ClientTransport(std::string_view address, Options options,
                  const protocol::Environment& environment, Platform& platform);
  ~ClientTransport() override;

  void start(Time now) override;
  void close(Time now) override;
  ManagedConnection& next_connection() override;

  // For its paths.

  Platform& platform() { return platform_; }
  [[nodiscard]] Fabric fabric() const { return fabric_; }
  PathSet& paths() { return paths_; }
  /// No pause between two attempts ends later than this.
  [[nodiscard]] Time last_attempt_at(Time now) const {
    return now < give_up_at_ ? give_up_at_ : never;
  }
  void share_calls(Path& path, Time now);
  void on_dialling(Time now);
  void on_established(Path& path);
  void on_lost(Path& path, const Error& why, bool was_sound, Time now);
  /// The path guards its resends until `guard_until`.
  void on_dial_failed(Path& path, const Error& why, bool is_first, Time guard_until, Time now);

 protected:
  void route(protocol::Call& call) override { paths_.route(call); }

 private:
  [[nodiscard]] bool is_connected();

  Platform& platform_;
  Fabric fabric_{};
  PathSet paths_;
  /// When the calls that wait fail, if no path has connected by then.
  Time give_up_at_ = never;
};

}  // namespace rpcrdma::transport
