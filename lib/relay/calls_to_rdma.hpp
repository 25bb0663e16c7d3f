// One direction of a relay: calls that come from the stream, and their replies over RDMA.
//
// A call is made from the buffer that it was read into, and its reply is written from where it
// landed. The library applies the binding.
#pragma once

#include <list>

#include "base/recycler.hpp"
#include "relay/pooled_reader.hpp"
#include "relay/record_writer.hpp"

namespace rpcrdma::relay {

class Relay;

class CallsToRdma : Immovable {
 public:
  explicit CallsToRdma(Relay& relay) : relay_(relay) {}

  /// Whether a call that is added now is made at once.
  [[nodiscard]] bool has_room() const { return backlog_.empty() && is_below_limits(); }
  /// What a call has to be charged with before it is added.
  static std::size_t cost_of(const Record& record);
  /// Both throw Failure.
  void add(Record record);
  /// Makes the calls of the backlog that there is room for.
  void advance();
  /// The writer gives back one of this direction's messages, written or not.
  void on_written(Outgoing& message) { recycle(static_cast<Exchange&>(message)); }

  /// Before the connection is closed, so that no call which waits is sent.
  void cancel_all();
  [[nodiscard]] bool is_idle() const { return backlog_.empty() && exchanges_.in_use() == 0; }

 private:
  /// One call, until its reply has been written.
  struct Exchange : Outgoing {
    CallsToRdma* owner = nullptr;
    Xid xid{};
    rpcrdma_reply* reply = nullptr;
    /// On `unanswered_` until `done` runs.
    ListHook unanswered;
    BufferBudget::Charge charge;
    /// The bytes of the call and of its reply.
    std::size_t held = 0;
    std::array<std::byte, 6 * word_size> refusal{};
    iovec piece{};
  };

  [[nodiscard]] bool is_below_limits() const;
  void call(Record record);
  void on_reply(Exchange& exchange) noexcept;
  void refuse(Exchange& exchange);
  void recycle(Exchange& exchange);

  Relay& relay_;
  Recycler<Exchange> exchanges_;
  List<Exchange, &Exchange::unanswered> unanswered_;
  std::size_t held_ = 0;
  /// Calls that were read beyond the limits, to get at replies behind them.
  std::list<Record> backlog_;
};

}  // namespace rpcrdma::relay
