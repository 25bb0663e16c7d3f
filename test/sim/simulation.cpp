#include "sim/simulation.hpp"

#include <fmt/core.h>

#include "sim/end.hpp"

namespace rpcrdma::sim {
namespace {

using namespace std::chrono_literals;
using State = protocol::Connection::State;

/// The odds of each kind of trouble, as in Dice::one_in(). A schedule has only some kinds, so that
/// one does not excuse what another has caused.
struct Weather {
  explicit Weather(Dice& dice)
      : timeout(dice.pick({0, 0, 3, 10})),
        cancellation(dice.pick({0, 0, 10, 40})),
        drop(dice.pick({0, 0, 0, 8})),
        disconnect(dice.pick({0, 0, 0, 30, 150})),
        failure(dice.pick({0, 0, 0, 20})),
        freeze(dice.pick({0, 0, 60})) {}

  std::size_t timeout, cancellation, drop, disconnect, failure, freeze;
};

Device some_device(Dice& dice) {
  const bool windows = !dice.one_in(3);
  return {.windows = windows,
          .exposes_sinks = !windows,
          .keeps_read_pages = !windows && dice.one_in(2),
          .max_receive_depth = dice.pick<std::size_t>({16, 4096}),
          .max_reads = dice.pick<std::size_t>({1, 4, 16}),
          .max_transfer = dice.pick({5000UL, mib}),
          .lock_limit = dice.one_in(6) ? dice.between(300, 900) * kib : SIZE_MAX};
}

std::string some_options(Dice& dice) {
  // Braces, since the order in which a function's arguments are evaluated is not defined.
  const std::array values{
      dice.pick({"credits=1", "credits=2", "credits=5", "credits=64"}),
      dice.pick({"callback_credits=1", "callback_credits=4"}),
      dice.pick({"inline=1K", "inline=4K", "inline=4K", "private_data=off"}),
      dice.pick({"bounce=auto", "bounce=off", "bounce=off", "bounce=on"}),
      dice.pick({"invalidate=auto", "invalidate=off"}),
      dice.pick({"retransmit=auto", "retransmit=auto", "retransmit=on", "retransmit=off"}),
      dice.pick({"reply_size=48K", "reply_size=300K"}),
      dice.pick({"", "", "connection_memory=64K", "process_memory=128K"}),
      dice.pick({"", "probe_interval=0", "probe_interval=20ms",
                 "probe_interval=20ms,stall_timeout=200ms"}),
  };
  std::string options;
  for (const char* value : values) {
    options += fmt::format("{},", value);
  }
  return options;
}

class Schedule {
 public:
  Schedule(std::uint64_t seed, Tally& tally)
      : world_(seed, tally),
        weather_(dice()),
        client_(prepared(world_), Role::client, some_options(dice())),
        server_(world_, Role::server, some_options(dice())) {}

  void run() {
    for (std::size_t steps = dice().between(20, 300); steps != 0; --steps) {
      act();
      step();
    }
    network().pace = SIZE_MAX;
    network().calls_until_failure = 0;
    frozen_until_ = {};
    for (int steps = 0; steps < 5000 && !(client_.is_idle() && server_.is_idle()); ++steps) {
      client_.answer_one(server_, false);
      server_.answer_one(client_, false);
      step();
    }
    // Connections that end at once would hide keys that are left.
    insist(!client_.is_idle() || !server_.is_idle() || network().exposed() == 0,
           "keys: memory is exposed although no call is left");
    client_.finish();
    server_.finish();
    insist(network().locked[0] + network().locked[1] == 0, "buffers: memory is still registered");
  }

 private:
  static World& prepared(World& world) {
    world.network = std::make_shared<Network>(some_device(world.dice));
    world.network->audits_grants = true;
    world.memory_may_fail = world.network->device.lock_limit != SIZE_MAX;
    return world;
  }

  Dice& dice() { return world_.dice; }
  Network& network() { return *world_.network; }

  std::optional<Duration> some_timeout() {
    return dice().one_in(weather_.timeout) ? std::optional<Duration>(dice().below(30'000) * 1us)
                                           : std::nullopt;
  }

  void act() {
    for (std::size_t calls = dice().one_in(8) ? dice().pick({1, 1, 2, 6}) : 0; calls != 0;
         --calls) {
      client_.call(some_timeout());
    }
    if (dice().one_in(30) && server_.connection.state() == State::established) {
      server_.call(some_timeout());
    }
    for (const auto& [end, peer] : {std::pair{&client_, &server_}, {&server_, &client_}}) {
      if (dice().one_in(2)) {
        end->answer_one(*peer, dice().one_in(weather_.drop));
      }
      if (dice().one_in(weather_.cancellation)) {
        end->cancel_one();
      }
      if (dice().one_in(2 * weather_.disconnect)) {
        end->connection.fail(Error(Errc::connection_lost));
      }
    }
    if (dice().one_in(weather_.failure)) {
      network().calls_until_failure = dice().between(1, 30);
      world_.memory_may_fail = true;
    }
    if (dice().one_in(weather_.freeze)) {
      frozen_until_[dice().below(2)] = world_.now + dice().below(400) * 1ms;
    }
    network().pace = dice().pick({0UL, 1UL, 3UL, SIZE_MAX, SIZE_MAX});
  }

  void step() {
    world_.now += dice().below(std::ranges::max(frozen_until_) > world_.now ? 20'000 : 2000) * 1us;
    if (client_.connection.state() == State::detached &&
        server_.connection.state() == State::detached) {
      connect();
    }
    if (frozen_until_[0] <= world_.now) {
      client_.step(server_);
    }
    if (frozen_until_[1] <= world_.now) {
      server_.step(client_);
    }
    for (const Fault fault : std::exchange(network().faults, {})) {
      insist(fault != Fault::unbacked_grant && fault != Fault::no_receive,
             "grants: a credit had no Receive behind it");
      insist(fault == Fault::dead_key && world_.keys_were_withdrawn,
             fmt::format("fabric: fault {}", raw(fault)));
    }
  }

  void connect() {
    const auto config = [](End& end) {
      return fabric::Config{protocol::Channel::receive_depth(end.connection.channel().options)};
    };
    auto [near, far] = network().connect(config(client_), config(server_));
    client_.connection.attach(std::move(near));
    server_.connection.attach(std::move(far));
    world_.tally.reconnects += world_.connection_was_lost ? 1 : 0;
  }

  World world_;
  Weather weather_;
  End client_;
  End server_;
  std::array<Time, 2> frozen_until_{};
};

}  // namespace

void simulate(std::uint64_t seed, Tally& tally) {
  Schedule(seed, tally).run();
}

}  // namespace rpcrdma::sim
