// One end of a simulation: the user who calls and serves, and checks all that comes of that.
#pragma once

#include <deque>
#include <map>

#include "sim/dice.hpp"
#include "sim/simulation.hpp"
#include "sim/site.hpp"
#include "support/messages.hpp"

namespace rpcrdma::sim {

using test::Buffer;

/// Throws Broken unless `condition` holds.
void insist(bool condition, std::string_view invariant);

Device some_device(Dice& dice);

/// The text of each loss that the schedule itself causes.
inline constexpr const char* scheduled = "scheduled";

/// What both ends share.
struct World {
  explicit World(std::uint64_t seed, Tally& total)
      : dice(seed), tally(total), site(some_device(dice)), network(site.network) {}

  Dice dice;
  Tally& tally;
  Site site;
  std::shared_ptr<Network> network;
  Time now;
  /// With the room that it offers for its reply.
  std::size_t largest_call = 0;
  /// The odds of a call that needs no chunk, as in Dice::one_in().
  std::size_t short_calls = 0;
  /// Both ends offer "reply of any size".
  bool replies_are_kept = false;

  // What may excuse a call that fails.
  bool connection_was_lost = false;
  bool memory_may_fail = false;
  /// A caller took back its own memory, so the peer may meet a dead key.
  bool keys_were_withdrawn = false;
  /// A link was cut, or a timeout is short enough for a slow end to miss it.
  bool peers_may_stall = false;
  bool dials_may_fail = false;
  bool server_was_stopped = false;
  /// The server knows the client's identity, and `stall_timeout` cannot have passed yet.
  bool writes_keep_their_order = false;
};

class End final : public Runner::User, Immovable {
 public:
  End(World& world, Role role, const std::string& option_text);

  /// Makes a call of a random kind, size and layout.
  void call(transport::Transport& transport, std::optional<Duration> timeout, bool in_order);
  /// Overwrites one block with a higher number, unless the last such call is still open.
  void write(transport::Transport& transport);
  void cancel_one();
  /// Takes any of the requests that it holds.
  void answer_one(bool drop);
  /// A server that restarts forgets them.
  void drop_all();

  void on_request(protocol::Request& request, transport::ManagedConnection& from) override;
  void on_answered(protocol::Request& request) override;
  void on_finished(protocol::Call& call, transport::Transport& transport) override;
  void on_ended(const Error& why) override;
  void on_steady_pass(transport::ManagedConnection& managed,
                      transport::Transport& transport) override;

  [[nodiscard]] bool is_idle() const { return open_calls_ == 0 && held_.empty(); }
  void check_limits(transport::Transport& transport) const;
  /// For a transport that has been closed: checks that nothing is left of it.
  void check_leftovers(transport::Transport& transport) const;
  /// After that, for the whole end.
  void finish();

  const Options options;
  memory::Budget budget;
  protocol::Environment environment;
  End* peer = nullptr;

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
    bool in_order = false;
    bool is_write = false;
    /// A later write to its block has been acknowledged.
    bool is_overwritten = false;
    /// The in-order call that was still open when this one was made.
    const Record* follows = nullptr;
    bool dropped = false;
    bool may_be_kept = false;
    int runs = 0;
    int completions = 0;
    protocol::Call* call = nullptr;
    transport::Transport* transport = nullptr;

    template <typename Action>
    void each_buffer(Action action) {
      std::ranges::for_each(pieces, action);
      action(result);
    }
  };

  struct Held {
    protocol::Request* request;
    transport::ManagedConnection* from;
  };

  Buffer compose(std::uint32_t xid, Record& record);
  void lay_out(Record& record, protocol::Call& call);
  void submit(Record& record, std::optional<Duration> timeout);
  Record* record_of(const protocol::Request& request) const;
  void reply(protocol::Request& request, protocol::Connection& connection);
  void check_failure(const Record& record, Errc why) const;
  void take_back_memory(Record& record);

  World& world_;
  Role role_;
  std::deque<Record> records_;
  std::size_t open_calls_ = 0;
  std::size_t largest_unbound_ = 0;
  /// The writes to the present block, oldest first. A write that fails ends the block.
  std::vector<Record*> writes_;
  std::vector<Held> held_;
  std::map<const protocol::Request*, Buffer> lent_;
};

}  // namespace rpcrdma::sim
