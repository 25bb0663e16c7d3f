#include "sim/simulation.hpp"

#include <fmt/format.h>

#include "sim/end.hpp"
#include "sim/server_host.hpp"

namespace rpcrdma::sim {
namespace {

using namespace std::chrono_literals;

/// The odds of each kind of trouble, as in Dice::one_in(). A schedule has only some kinds, so that
/// one does not excuse what another has caused.
struct Weather {
  explicit Weather(Dice& dice)
      : timeout(dice.pick({0, 0, 3, 10})),
        cancellation(dice.pick({0, 0, 10, 40})),
        drop(dice.pick({0, 0, 0, 8})),
        disconnect(dice.pick({0, 0, 0, 30, 150})),
        failure(dice.pick({0, 0, 0, 20})),
        freeze(dice.pick({0, 0, 60})),
        cut(dice.pick({0, 0, 40})),
        restart(dice.pick({0, 0, 0, 0, 100})),
        move(dice.pick({0, 0, 0, 0, 100})),
        in_order(dice.pick({0, 0, 2, 1})) {}

  std::size_t timeout, cancellation, drop, disconnect, failure, freeze, cut, restart, move,
      in_order;
};

std::string some_options(Dice& dice) {
  // Braces, since the order in which a function's arguments are evaluated is not defined.
  const std::array values{
      dice.pick({"credits=1", "credits=2", "credits=5", "credits=64"}),
      dice.pick({"callback_credits=1", "callback_credits=4"}),
      dice.pick({"inline=1K", "inline=4K", "inline=5K", "private_data=off"}),
      dice.pick({"bounce=auto", "bounce=off", "bounce=off", "bounce=on"}),
      dice.pick({"invalidate=auto", "invalidate=off"}),
      dice.pick({"retransmit=auto", "retransmit=auto", "retransmit=on", "retransmit=off"}),
      dice.pick({"reply_size=48K", "reply_size=300K"}),
      dice.pick({"", "", "connection_memory=64K", "process_memory=128K"}),
      dice.pick({"", "probe_interval=0", "probe_interval=20ms",
                 "probe_interval=20ms,stall_timeout=200ms"}),
      dice.pick({"", "", "", "", "extensions=off"}),
  };
  std::string options = "connect_timeout=300ms,";
  for (const char* value : values) {
    options += fmt::format("{},", value);
  }
  return options;
}

std::string some_paths(Dice& dice) {
  const std::array values{
      dice.pick({"", "", "nconnect=2", "addresses=192.0.2.2", "addresses=192.0.2.2,nconnect=3",
                 "addresses=192.0.2.2,bind=192.0.2.8",
                 "addresses=192.0.2.2,bind=192.0.2.8+192.0.2.9"}),
      dice.pick({"", "", "", "reconnect_timeout=0", "reconnect_timeout=100ms"}),
  };
  return fmt::format("{},{}", values[0], values[1]);
}

/// No call waits while a path that it may take has room.
void check_paths(transport::ClientTransport& client, Time now) {
  if (std::ranges::none_of(client.paths(), &transport::Path::has_room)) {
    return;
  }
  insist(client.calls().waiting().empty(), "paths: a call waits while a path is idle");
  for (const transport::Path& path : client.paths()) {
    const protocol::Calls& waiting = path.connection().requester().waiting();
    for (const protocol::Call& call : waiting) {
      const bool is_next = path.is_usable() && &call == &waiting.front();
      const bool is_guarded = call.transmissions != 0 && call.rpc.procedure != 0 &&
                              (path.guards_resends(now) || !call.shape.may_resend);
      insist(is_next || is_guarded || call.in_order,
             "paths: a call waits while another path is idle");
    }
  }
}

class Schedule {
 public:
  Schedule(std::uint64_t seed, Tally& tally)
      : world_(seed, tally),
        weather_(dice()),
        server_(world_, Role::server, some_options(dice())),
        client_(world_, Role::client, client_options(dice())),
        host_(world_.site, server_.options, server_.environment, server_),
        runner_(std::make_unique<transport::ClientTransport>(server_name, client_.options,
                                                             client_.environment, started(host_)),
                client_, world_.now) {
    client_.peer = &server_;
    server_.peer = &client_;
    network().audits_grants = true;
    world_.memory_may_fail = network().device.lock_limit != SIZE_MAX;
    const Duration stall_timeout =
        std::min(client_.options.stall_timeout, server_.options.stall_timeout);
    world_.peers_may_stall = stall_timeout < 30s || weather_.freeze != 0 || weather_.cut != 0;
    world_.dials_may_fail = weather_.freeze != 0 || weather_.cut != 0 || weather_.move != 0;
    world_.replies_are_kept = has_extensions(client_) && has_extensions(server_);
    world_.writes_keep_their_order = stall_timeout == 30s && world_.replies_are_kept;
    world_.short_calls = dice().pick({0, 0, 2, 1});
  }

  void run() {
    for (std::size_t steps = dice().between(20, 300); steps != 0; --steps) {
      act();
      act_on_network();
      step();
    }
    network().pace = SIZE_MAX;
    network().calls_until_failure = 0;
    network().is_cut = {};
    frozen_until_ = {};
    if (!host_.is_up()) {
      host_.start();
    }
    // A server that turns a path away makes its resends wait for all of `stall_timeout`.
    for (int idle = 0; idle < 3 || !(client_.is_idle() && server_.is_idle());) {
      insist(world_.now < Time(10min), "once: a call never completed");
      client_.answer_one(false);
      server_.answer_one(false);
      idle = step() ? 0 : idle + 1;
      world_.now += idle > 10 ? 500ms : 0ms;
      world_.writes_keep_their_order &= world_.now < Time(29s);
    }
    // Connections that end at once would hide keys that are left.
    insist(network().exposed() == 0, "keys: memory is exposed although no call is left");
    check_timers_end();
    finish();
  }

 private:
  static std::string client_options(Dice& dice) {
    const std::string options = some_options(dice);
    return options + some_paths(dice);
  }
  static bool has_extensions(const End& end) {
    return end.options.private_data && end.options.extensions == Extensions::on;
  }
  Site& started(ServerHost& host) {
    host.start();
    return world_.site;
  }

  Dice& dice() { return world_.dice; }
  Network& network() { return *world_.network; }
  transport::ClientTransport& client() {
    return static_cast<transport::ClientTransport&>(runner_.transport());
  }

  std::optional<Duration> some_timeout() {
    return dice().one_in(weather_.timeout) ? std::optional<Duration>(dice().below(30'000) * 1us)
                                           : std::nullopt;
  }

  /// One of the newest; null if that is not up.
  transport::Transport* some_peer() {
    const std::size_t back = 1 + dice().below(client().connections().size());
    if (back > host_.peers.size()) {
      return nullptr;
    }
    transport::Transport& peer =
        std::prev(host_.peers.end(), static_cast<std::ptrdiff_t>(back))->transport();
    return peer.connections().front()->is_up() && !peer.is_closed() ? &peer : nullptr;
  }

  static void disconnect(transport::ManagedConnection& managed) {
    managed.connection().fail({Errc::connection_lost, scheduled});
    managed.poll_soon();
  }

  void act() {
    for (std::size_t calls = dice().one_in(8) ? dice().pick({1, 1, 2, 6}) : 0; calls != 0;
         --calls) {
      const auto timeout = some_timeout();
      client_.call(client(), timeout, dice().one_in(weather_.in_order));
    }
    if (dice().one_in(3)) {
      client_.write(client());
    }
    if (transport::Transport* peer = dice().one_in(30) ? some_peer() : nullptr) {
      server_.call(*peer, some_timeout(), false);
    }
    for (End* end : {&client_, &server_}) {
      if (dice().one_in(2)) {
        end->answer_one(dice().one_in(weather_.drop));
      }
      if (dice().one_in(weather_.cancellation)) {
        end->cancel_one();
      }
    }
  }

  void act_on_network() {
    for (transport::Path& path : client().paths()) {
      // A device gives a connection up when its link stays silent.
      if (dice().one_in(
              network().is_cut[Site::link_of(path.ends().server)] ? 8 : 2 * weather_.disconnect)) {
        disconnect(path);
      }
    }
    if (const transport::Transport* peer =
            dice().one_in(2 * weather_.disconnect) ? some_peer() : nullptr) {
      disconnect(*peer->connections().front());
    }
    if (dice().one_in(weather_.cut)) {
      bool& is_cut = network().is_cut[dice().below(2)];
      is_cut = !is_cut;
    }
    if (host_.is_up() && dice().one_in(weather_.restart)) {
      host_.stop();
      server_.drop_all();
      world_.server_was_stopped = true;
    } else if (!host_.is_up() && dice().one_in(20)) {
      host_.start();
    }
    if (dice().one_in(weather_.move)) {
      world_.site.move_server();
    }
    if (dice().one_in(weather_.failure)) {
      network().calls_until_failure = dice().between(1, 30);
      world_.memory_may_fail = true;
    }
    if (dice().one_in(weather_.freeze)) {
      const std::size_t end = dice().below(2);
      frozen_until_[end] = world_.now + dice().below(400) * 1ms;
    }
    network().pace = dice().pick({0UL, 1UL, 3UL, SIZE_MAX, SIZE_MAX});
  }

  /// False if nothing was due.
  bool step() {
    world_.now += dice().below(std::ranges::max(frozen_until_) > world_.now ? 20'000 : 2000) * 1us;
    bool any = false;
    if (frozen_until_[0] <= world_.now) {
      any |= runner_.step(world_.now);
      client_.check_limits(client());
      if (!runner_.is_asked()) {
        check_paths(client(), world_.now);
      }
    }
    if (frozen_until_[1] <= world_.now) {
      any |= host_.step(world_.now);
      host_.peers.remove_if([this](Runner& peer) {
        server_.check_limits(peer.transport());
        const bool is_over = peer.transport().can_be_freed() && !peer.is_asked();
        if (is_over) {
          server_.check_leftovers(peer.transport());
        }
        return is_over;
      });
    }
    for (const Fault fault : std::exchange(network().faults, {})) {
      insist(fault != Fault::unbacked_grant && fault != Fault::no_receive,
             "grants: a credit had no Receive behind it");
      insist(fault == Fault::dead_key && world_.keys_were_withdrawn,
             fmt::format("fabric: fault {}", raw(fault)));
    }
    return any;
  }

  /// Pools are trimmed and pauses end, and then nothing is left to wake an idle transport.
  void check_timers_end() {
    const auto next_due = [this] {
      Time due = runner_.next_due();
      for (const Runner& peer : host_.peers) {
        due = std::min(due, peer.next_due());
      }
      return due;
    };
    for (int wakes = 0; next_due() != never; ++wakes) {
      insist(wakes < 100, "idle: a timer keeps running although there is nothing to do");
      world_.now = std::max(world_.now, next_due());
      while (step()) {
      }
    }
  }

  void finish() {
    client().close(world_.now);
    host_.stop();
    while (step()) {
    }
    client_.check_leftovers(client());
    for (Runner& peer : host_.peers) {
      server_.check_leftovers(peer.transport());
    }
    client_.finish();
    server_.finish();
    insist(network().locked[0] + network().locked[1] == 0, "buffers: memory is still registered");
    world_.tally.late_sends += network().late_sends;
  }

  World world_;
  Weather weather_;
  End server_;
  End client_;
  ServerHost host_;
  Runner runner_;
  std::array<Time, 2> frozen_until_{};
};

}  // namespace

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

void simulate(std::uint64_t seed, Tally& tally) {
  Schedule(seed, tally).run();
}

}  // namespace rpcrdma::sim
