#include "support/wiring.hpp"

#include <sched.h>

#include "fabric/iwarp/iwarp.hpp"
#include "support/messages.hpp"

namespace rpcrdma::test {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

namespace {

/// The wiring polls in every step, and waits for no edge.
struct BusyDevices final : fabric::verbs::LoopDevices::Driver {
  void poll_soon() override {}
  void start_watching(std::span<const int> /*descriptors*/) override {}
  void stop_watching(std::span<const int> /*descriptors*/) override {}

  fabric::verbs::LoopDevices devices{*this};
};

}  // namespace

Wiring::Wiring() : fabric_(setting("FABRIC", "sim")) {
  if (fabric_ == "sim") {
    network = std::make_shared<sim::Network>(sim::Device{});
  } else if (fabric_ == "sim-plain") {
    network = std::make_shared<sim::Network>(
        sim::Device{.windows = false, .exposes_sinks = true, .max_reads = 1});
  } else if (fabric_ == "verbs") {
    const auto busy = std::make_shared<BusyDevices>();
    devices_ = {busy, &busy->devices};
  } else if (fabric_ != "iwarp") {
    throw std::invalid_argument("RPCRDMA_TEST_FABRIC names no fabric");
  }
}

Wiring::Wiring(const sim::Device& device) : network(std::make_shared<sim::Network>(device)) {}

void Wiring::begin(Party& client, Party& server) {
  parties_ = {&client, &server};
  if (network) {
    auto [near, far] = network->connect(client.config(), server.config());
    client.attach(std::move(near));
    server.attach(std::move(far));
    return;
  }
  const bool verbs = fabric_ == "verbs";
  const Address any_port = resolve(setting("HOST", "127.0.0.1"), 0).front();
  listener_ = (verbs ? fabric::verbs::listen : fabric::iwarp::listen)(any_port, server.config());
  client.attach((verbs ? fabric::verbs::dial : fabric::iwarp::dial)(listener_->address(),
                                                                    std::nullopt, client.config()));
}

void Wiring::connect(Party& client, Party& server) {
  begin(client, server);
  until([&] { return client.is_up() && server.is_up(); });
}

bool Wiring::step() {
  if (auto accepted = listener_ ? listener_->accept() : nullptr) {
    parties_[1]->attach(std::move(accepted));
  }
  bool worked = devices_ && devices_->poll();
  for (Party* party : parties_) {
    if (fabric::Endpoint* endpoint = party->endpoint(); endpoint != nullptr && !network) {
      if (devices_) {
        devices_->adopt(*endpoint, {.rouse = [] {}, .watch_anew = [] {}});
      }
      endpoint->signalled(endpoint->descriptors().front());
    }
    worked |= party->step();
  }
  if (!worked && !network) {
    ::sched_yield();  // a software device needs the processor too
  }
  return worked;
}

void Wiring::until(const std::function<bool()>& condition) {
  const auto deadline = Clock::now() + 60s;
  for (int idle = 0; !condition();) {
    idle = step() ? 0 : idle + 1;
    if (network ? idle > 100 : Clock::now() > deadline) {
      const bool faulted = network && !network->faults.empty();
      throw std::runtime_error(
          faulted ? "stuck after fault " + std::to_string(raw(network->faults.front())) : "stuck");
    }
  }
}

void Wiring::settle() {
  auto last = Clock::now();
  for (int idle = 0; idle < 10 || (!network && Clock::now() - last < 30ms); ++idle) {
    if (step()) {
      idle = 0;
      last = Clock::now();
    }
  }
}

}  // namespace rpcrdma::test
