// Listens on an address with the fabrics that the option `fabric` asks for, and follows the
// network.
#pragma once

#include <list>
#include <map>
#include <optional>
#include <set>

#include "platform/listener_plan.hpp"
#include "platform/network_monitor.hpp"

namespace rpcrdma::platform {

/// Opens and closes its members, all on one port, as links, addresses and RDMA devices change. Each
/// change is logged. The work is done in accept(), and there is none while nothing changes.
class ListenerSet final : public fabric::Listener {
 public:
  /// Throws Failure if the address cannot be served and waiting would not help.
  ListenerSet(std::string_view address, const Options& options, const fabric::Config& config);

  /// "verbs", "iwarp" or "all", by the members that are open now.
  [[nodiscard]] const char* fabric_name() const;
  [[nodiscard]] Address address() const override { return address_; }
  /// The same for the set's whole life. To be watched edge-triggered.
  [[nodiscard]] int descriptor() const override { return epoll_.get(); }
  /// Null only when nothing is left to do until the next edge. After an exception the set is still
  /// sound, but no edge may come: call again a little later.
  std::unique_ptr<fabric::Endpoint> accept() override;

 private:
  struct Member {
    [[nodiscard]] Address address() const { return listener->address(); }

    ListenerSpec spec;
    std::unique_ptr<fabric::Listener> listener;
    /// From an edge until the listener has nobody left to accept.
    bool is_ready = false;
  };
  using Members = std::list<Member>;
  /// By address and device, whether the link is up.
  using DeviceAddresses = std::map<std::pair<std::string, std::string>, bool>;

  void start();
  void open_first_members(std::span<const ListenerSpec> plan);
  void check_worth_waiting(const NetworkState& network, bool is_known);
  void update();
  void match_network();
  void finish_update(const NetworkState& network);
  void open_monitor();
  NetworkState scan();
  [[nodiscard]] std::vector<ListenerSpec> plan_for(const NetworkState& network) const;
  void check_memory_for(std::span<const ListenerSpec> plan, const NetworkState& network);
  [[nodiscard]] std::vector<Error> open_missing(std::span<const ListenerSpec> plan);
  [[nodiscard]] Member open_member(const ListenerSpec& spec, std::uint16_t port) const;
  void close(Members::iterator member, std::string_view why);

  void watch(int descriptor, int tag) const;
  bool take_events();
  std::unique_ptr<fabric::Endpoint> accept_from(Members::iterator member);
  void note_change();
  void schedule_update(bool is_wanted) noexcept;

  void note_failure(const Error& why);
  void report(const std::string& problem);
  void log_devices(const NetworkState& network);
  [[nodiscard]] std::string describe(const ListenerSpec& spec) const;
  void say(LogLevel level, std::string_view text) const;

  const Options options_;
  fabric::Config config_;
  /// What the user's address resolved to.
  std::vector<Address> addresses_;
  /// One of `addresses_`, with the port of all members once that is known.
  Address address_;
  /// False if no device could ever serve `addresses_`.
  bool uses_devices_ = false;

  Descriptor epoll_;
  /// Neither is kept by a set that is complete and that no change can affect.
  Descriptor timer_;
  std::optional<NetworkMonitor> monitor_;
  NetworkScanner scanner_;
  Members members_;

  bool has_started_ = false;
  bool has_checked_memory_ = false;
  bool needs_update_ = false;
  /// Whether the update in progress met a failure that no notification will follow.
  bool needs_retry_ = false;
  /// Whether the update in progress left a planned member unopened.
  bool is_incomplete_ = false;
  /// Whether the update in progress met any of `problems_`.
  bool has_problem_ = false;
  Duration next_delay_;
  /// What has been logged and still holds, so that it is logged once.
  std::set<std::string> problems_;
  DeviceAddresses device_addresses_;
};

}  // namespace rpcrdma::platform
