// One end of a simulation: a connection, and the user who calls and serves on it and checks all
// that comes of that.
#pragma once

#include <deque>
#include <map>

#include "protocol/connection.hpp"
#include "sim/dice.hpp"
#include "sim/network.hpp"
#include "sim/simulation.hpp"
#include "support/messages.hpp"

namespace rpcrdma::sim {

using test::Buffer;

/// Throws Broken unless `condition` holds.
void insist(bool condition, std::string_view invariant);

/// What both ends share.
struct World {
  explicit World(std::uint64_t seed, Tally& total) : dice(seed), tally(total) {}

  Dice dice;
  Tally& tally;
  std::shared_ptr<Network> network;
  Time now;
  /// With the room that it offers for its reply.
  std::size_t largest_call = 0;

  // What may excuse a call that fails.
  bool connection_was_lost = false;
  bool memory_may_fail = false;
  /// A caller took back its own memory, so the peer may meet a dead key.
  bool keys_were_withdrawn = false;
};

class End : Immovable {
 public:
  End(World& world, Role role, const std::string& options);

  /// Makes a call of a random kind, size and layout.
  void call(std::optional<Duration> timeout);
  void cancel_one();
  /// Takes any of the requests that it holds.
  void answer_one(const End& peer, bool drop);
  /// Polls, keeps time, takes what is finished, and flushes.
  void step(End& peer);

  [[nodiscard]] bool is_idle() const { return open_calls_ == 0 && !connection.in_use(); }
  /// Ends the connection, and checks that nothing is left of it.
  void finish();

  memory::Budget budget;
  protocol::Environment environment;

 private:
  struct Record {
    Buffer whole;
    /// The caller's memory: the pieces of the message, and where the result goes.
    std::vector<Buffer> pieces;
    Buffer result;
    bool announced = false;
    bool may_run_twice = false;
    bool has_deadline = false;
    bool cancelled = false;
    mutable bool dropped = false;
    int runs = 0;
    int completions = 0;
    protocol::Call* call = nullptr;

    template <typename Action>
    void each_buffer(Action action) {
      std::ranges::for_each(pieces, action);
      action(result);
    }
  };

  Buffer compose(std::uint32_t xid, Record& record);
  void lay_out(Record& record, protocol::Call& call);
  void on_request(protocol::Request& request, End& peer);
  void on_finished(protocol::Call& call);
  void check_failure(const Record& record, Errc why) const;
  void take_back_memory(Record& record);

  World& world_;
  std::deque<Record> records_;
  std::size_t open_calls_ = 0;
  std::vector<protocol::Request*> held_;
  std::map<const protocol::Request*, Buffer> lent_;

 public:
  /// Last, so that it goes before the memory that it uses.
  protocol::Connection connection;
};

}  // namespace rpcrdma::sim
