#pragma once

#include <deque>

#include "protocol/connection.hpp"
#include "support/messages.hpp"
#include "support/wiring.hpp"

namespace rpcrdma::test {

/// What became of a call.
struct Outcome {
  int times_finished = 0;
  Error error;
  Buffer reply;
  Bytes first_item;
  /// Until it has finished.
  protocol::Call* call = nullptr;
  Buffer message;
};

struct How {
  MutableBytes result{};
  Time deadline = never;
  std::size_t max_reply = 0;
  bool no_reply = false;
  bool short_reply = false;
};

/// The protocol under test, at one end. It answers as the echo programs do.
class Stack final : public Party {
 public:
  Stack(Role role, std::string_view options, std::size_t lock_limit = SIZE_MAX);

  Outcome& call(Buffer message, const How& how = {});
  /// The caller keeps the pieces.
  Outcome& call(const Gather& message, const How& how = {});
  /// Echoes from the request's own memory, or with `copy_replies` from a temporary.
  Errc answer(protocol::Request& request);
  [[nodiscard]] Counters counters() const {
    Counters counters = connection.counters();
    counters.timeouts = calls.timeouts();
    return counters;
  }
  [[nodiscard]] bool in_use() const { return calls.held() != 0 || connection.in_use(); }

  [[nodiscard]] fabric::Config config() const override { return config_; }
  void attach(std::unique_ptr<fabric::Endpoint> endpoint) override {
    connection.attach(std::move(endpoint));
  }
  fabric::Endpoint* endpoint() override { return connection.endpoint(); }
  [[nodiscard]] bool is_up() const override {
    return connection.state() == protocol::Connection::State::established;
  }
  bool step() override;

  memory::Budget budget;
  protocol::Environment environment;
  std::deque<Outcome> outcomes;
  protocol::CallQueue calls;
  protocol::Connection connection;
  /// Requests go to `held`, unanswered.
  bool hold = false;
  bool copy_replies = false;
  std::deque<protocol::Request*> held;
  /// The XIDs of requests, as they were handed out.
  std::vector<std::uint32_t> served;
  Error ended;

 private:
  Outcome& submit(Outcome& outcome, const Gather& message, const How& how);

  fabric::Config config_;
  std::map<const protocol::Request*, Buffer> reply_headers_;
};

/// Both ends ours, and connected.
struct Pair {
  explicit Pair(std::string_view client_options = "", std::string_view server_options = "",
                Wiring on = {});

  Outcome& wait(Outcome& outcome);
  /// Makes the call, and says whether the right reply came.
  bool echoes(const Buffer& call, const How& how = {});
  [[nodiscard]] bool is_sound() const;

  Wiring wiring;
  Stack client;
  Stack server;
};

}  // namespace rpcrdma::test
