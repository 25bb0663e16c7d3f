// What a user's connection handle stands for. It gives a protocol::Connection its endpoints, its
// time and its reconnects, and tells the user's handlers what comes of them.
#pragma once

#include "protocol/connection.hpp"
#include "runtime/fabrics.hpp"
#include "runtime/loop.hpp"
#include "runtime/rota.hpp"

struct rpcrdma_connection {};

namespace rpcrdma::runtime {

class Link final : public rpcrdma_connection, public Source {
 public:
  /// A client's, and a server's. Both throw Failure.
  Link(Loop& loop, const Options& options, const rpcrdma_handlers& handlers,
       std::string_view address);
  Link(Loop& loop, const Options& options, const rpcrdma_handlers& handlers,
       Rota::Arrival accepted);
  ~Link() override { loop_.unwatch(*this); }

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
  void drop(protocol::Request& request);

  /// From now on no request is handed out.
  void drain() { connection_.responder().stop_serving(); }
  /// Ends the connection once two calls in a row have found all replies gone. True when it has.
  bool end_if_drained(bool overdue);

  protocol::Connection& connection() { return connection_; }

  bool poll(Time now) override;
  void flush() override;
  bool arm() override;
  void signalled(int descriptor) override;
  [[nodiscard]] unsigned patience() const override { return patience_; }
  [[nodiscard]] bool is_spent() const override;

  /// For the acceptor that it came from.
  ListHook sibling;

 private:
  using State = protocol::Connection::State;

  void touch() {
    dirty_ = true;
    loop_.touch(*this);
  }
  void attach(std::unique_ptr<fabric::Endpoint> endpoint);
  void dial();
  void on_established(Time now);
  void on_failed();
  void report(const Error& why);
  bool deliver();
  void notice_idle_loss();
  void keep_time(Time now);
  [[nodiscard]] Time next_due(Time now);
  void log(LogLevel level, std::string_view text);

  Loop& loop_;
  rpcrdma_handlers handlers_;
  Rota::Place place_;
  std::optional<Dialer> dialer_;
  protocol::Connection connection_;
  rpcrdma_info info_{};
  std::string device_;
  Gather gather_;

  Time polled_at_;
  Time connect_by_ = never;
  Time nudge_at_ = never;
  Duration nudge_after_{};
  Time trim_at_ = never;
  unsigned patience_ = 0;
  /// The user has heard that the present endpoint is connected.
  bool up_ = false;
  bool closed_ = false;
  bool dirty_ = false;
  bool was_drained_ = false;
};

void fill(rpcrdma_error* out, const Error& error);

}  // namespace rpcrdma::runtime
