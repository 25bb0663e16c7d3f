// What a user's connection handle stands for. It gives a protocol::Connection its endpoints, its
// time and its reconnects, and tells the user's handlers what comes of them.
#pragma once

#include "protocol/connection.hpp"
#include "runtime/backoff.hpp"
#include "runtime/fabrics.hpp"
#include "runtime/loop.hpp"
#include "runtime/rota.hpp"

struct rpcrdma_connection {};

namespace rpcrdma::runtime {

class Trunk;

class Link final : public rpcrdma_connection, public Source {
 public:
  /// A client's, a server's, and one more for the trunk of `first`. They throw Failure.
  Link(Loop& loop, const Options& options, const rpcrdma_handlers& handlers,
       std::string_view address);
  Link(Loop& loop, const Options& options, const rpcrdma_handlers& handlers,
       Rota::Arrival accepted);
  Link(Loop& loop, Link& first);
  ~Link() override;

  // As in <rpcrdma/transport.h>.
  void close();
  const rpcrdma_info& info();
  void set_context(void* context) { handlers_.context = context; }
  rpcrdma_buffer* buffer_get(std::size_t size);
  void buffer_put(rpcrdma_buffer* buffer);
  Error call(const rpcrdma_call& arguments, rpcrdma_reply** handle);
  void cancel(protocol::Call& call);
  void release(protocol::Call& call);
  Errc reply(protocol::Request& request, const rpcrdma_message& message, void (*done)(void*, int),
             void* context);
  void finish(protocol::Request& request);
  void drop(protocol::Request& request);

  /// Hands out no more requests, and ends the connection when the replies have left.
  void drain();
  /// Like close(), but it waits for nothing.
  void abort();
  [[nodiscard]] bool has_ended() const { return connection_.state() == State::detached; }

  [[nodiscard]] Counters counters();

  [[nodiscard]] bool is_up() const { return up_; }
  /// Connects again, if it is time to, although no call waits.
  void want_connection();
  protocol::Connection& connection() { return connection_; }

  bool poll(Time now) override;
  void flush() override;
  bool arm() override;
  void signalled(int descriptor) override;
  [[nodiscard]] unsigned patience() const override { return patience_; }
  [[nodiscard]] bool is_spent() const override;

  /// For the acceptor that it came from, or the trunk that it is in.
  ListHook sibling;
  std::uint64_t last_turn = 0;

 private:
  using State = protocol::Connection::State;

  void touch() {
    dirty_ = true;
    loop_.touch(*this);
  }
  void attach(std::unique_ptr<fabric::Endpoint> endpoint);
  void dial(Time now);
  void on_dial_failed(const Error& why, Time now);
  /// For the calls that wait, once the pause is over.
  bool redial(Time now);
  Error submit(const rpcrdma_call& arguments, rpcrdma_reply** handle);
  /// Makes the further connections of `nconnect`, once the first has worked.
  void widen();
  /// Gathers `message`, and returns the block of this link that it lies in, if any.
  memory::Block take(const rpcrdma_message& message, Gather& out);
  void move_into_own_pool(memory::Block& block, Gather& message);
  void follow_start_up(Time now);
  void on_established(Time now);
  /// False while the connection cannot be taken down yet.
  bool on_failed(Time now);
  void report(const Error& why);
  bool deliver();
  bool may_have_missed_loss();
  void catch_up();
  void rely_on_edges(bool relies);
  void cut();
  void keep_time(Time now);
  void end_if_drained(Time now);
  void log(LogLevel level, std::string_view text) noexcept;
  void log_refusals();

  Loop& loop_;
  rpcrdma_handlers handlers_;
  /// The one that the user has. It outlasts the others of its trunk.
  Link* handle_ = this;
  std::unique_ptr<Trunk> trunk_;
  Rota::Place place_;
  std::optional<Dialer> dialer_;
  Loop::Waker waker_{loop_, *this};
  protocol::Connection connection_;
  rpcrdma_info info_{};
  std::string device_;
  Gather gather_;

  Time polled_at_;
  /// The earliest of all timers, as of the last poll.
  Time next_due_;
  Time connect_by_ = never;
  Time nudge_at_ = never;
  Duration nudge_after_{};
  Backoff backoff_{
      static_cast<std::uint32_t>(std::chrono::steady_clock::now().time_since_epoch().count())};
  Time redial_at_ = never;
  Time give_up_at_ = never;
  Time up_since_;
  std::uint64_t replies_before_ = 0;
  Time check_silence_at_ = never;
  Time drain_by_ = never;
  Time check_drain_at_ = never;
  unsigned patience_ = 0;
  /// The user has heard that the present endpoint is connected.
  bool up_ = false;
  bool closed_ = false;
  bool dirty_ = false;
  bool relies_on_edges_ = false;
  bool was_drained_ = false;
  bool is_wanted_ = false;
};

void fill(rpcrdma_error* out, const Error& error);
void gather(const rpcrdma_message& message, Gather& out);

}  // namespace rpcrdma::runtime
