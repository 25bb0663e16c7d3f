// A simulated fabric that is as strict as hardware. Whatever a device would answer with a dead
// connection, a hang or a crash is noted as a fault here, and ends the connection.
#pragma once

#include <array>
#include <deque>
#include <map>

#include "fabric/fabric.hpp"

namespace rpcrdma::sim {

enum class Fault : std::uint8_t {
  no_receive,
  oversize_send,
  dead_key,
  no_access,
  out_of_bounds,
  bad_local_key,
  queue_full,
  too_many_reads,
  too_long,
  second_invalidation,
  second_bind,
  not_invalidatable,
  region_in_use,
  /// Only with `audits_grants`.
  unbacked_grant,
};

struct Device {
  bool windows = true;
  bool exposes_sinks = false;
  bool keeps_read_pages = false;
  std::size_t send_depth = fabric::min_send_depth;
  std::size_t max_receive_depth = 4096;
  std::size_t max_reads = 4;
  std::size_t max_transfer = mib;
  /// Like RLIMIT_MEMLOCK, for each end.
  std::size_t lock_limit = SIZE_MAX;
  /// Registering any of this fails.
  Bytes unregistrable{};
};

class Network : public std::enable_shared_from_this<Network> {
 public:
  explicit Network(const Device& both) : device(both) {}

  /// A client's endpoint and a server's, joined by one of the links.
  std::array<std::unique_ptr<fabric::Endpoint>, 2> connect(const fabric::Config& client,
                                                           const fabric::Config& server,
                                                           std::size_t link = 0);

  /// How many bytes the peers can reach now.
  [[nodiscard]] std::size_t exposed() const;
  /// Whether a peer can reach any of `bytes`, or will once posted work has run.
  [[nodiscard]] bool reaches(Bytes bytes) const;
  /// By the newest connection's end.
  [[nodiscard]] std::size_t receives_posted(Role role) const;

  Device device;
  std::vector<Fault> faults;
  /// Nothing passes a link while it is cut, not even the end of a connection. When it heals, the
  /// server still gets the Sends that a client had posted before it gave that connection up.
  std::array<bool, 2> is_cut{};
  std::size_t late_sends = 0;
  /// How much posted work runs in one poll. As many completions come, but at least one.
  std::size_t pace = SIZE_MAX;
  /// Counts down with each call that can fail, and that one does which takes it to 0.
  std::size_t calls_until_failure = 0;
  /// Reads the Sends of both ends, and checks each grant against the Receives that are posted.
  bool audits_grants = false;
  std::array<std::size_t, 2> locked{};

 private:
  class SimEndpoint;
  class SimRegion;
  class SimWindow;
  struct Side;

  bool fails() {
    const bool is_due = calls_until_failure == 1;
    calls_until_failure -= calls_until_failure != 0 ? 1 : 0;
    return is_due;
  }

  std::vector<std::weak_ptr<Side>> sides_;
  std::uint32_t last_key_ = 0;
};

}  // namespace rpcrdma::sim
