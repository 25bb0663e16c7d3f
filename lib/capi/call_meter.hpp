// Counts and times calls by procedure, for rpcrdma-stat.
//
// Every call is counted. Every call of NFS is timed too, and so are other calls while they are
// rare. Of frequent ones only a sample is, since the clock would be a good part of their cost.
#pragma once

#include "protocol/call.hpp"
#include "protocol/request.hpp"
#include "stats/procedure_table.hpp"

namespace rpcrdma::capi {

/// For the calls that one handle sends, or for those that it serves.
class CallMeter : Immovable {
 public:
  /// Without a table, it keeps nothing.
  explicit CallMeter(stats::ProcedureTable* table) : table_(table) {}

  void begin(stats::Timing& timing) {
    timing.weight = 0;
    if (--until_sample_ == 0) [[unlikely]] {
      begin_sample(timing);
    }
  }
  /// The caller is about to get the call's outcome.
  void end(const protocol::Call& call);
  /// The program has answered. `reply` is empty if the caller wants none.
  void end(const protocol::Request& request, const Gather& reply);
  /// The program has dropped the request.
  void end_unanswered(const protocol::Request& request);
  /// The reply that end() has just counted could not be sent.
  void on_reply_failed() { row_->errors += row_->errors < row_->calls ? 1 : 0; }
  /// Before a sleep.
  void update_figures() {
    if (table_ != nullptr) {
      table_->restore_keys();
    }
  }

 private:
  static constexpr std::array<std::uint32_t, 3> no_procedure{UINT32_MAX, UINT32_MAX, UINT32_MAX};

  /// A call that has ended.
  struct Outcome {
    stats::ProcedureKey key;
    std::size_t call_size;
    std::size_t reply_size;
    bool may_get_row;
    bool has_failed;
    Duration waited;
  };

  [[nodiscard]] bool repeats_last(const wire::RpcCall& call) const;
  void add(std::size_t call_size, std::size_t reply_size);
  void begin_sample(stats::Timing& timing);
  void end_any(const protocol::Call& call);
  void end_any(const protocol::Request& request, const Gather& reply, bool is_dropped);
  void count(const wire::RpcCall& call, const stats::Timing& timing, const Outcome& outcome);

  stats::ProcedureTable* table_;
  stats::ProcedureFigures unread_{};
  /// That of the last call. If the next is to `last_` and succeeds, it needs no other look.
  stats::ProcedureFigures* row_ = &unread_;
  std::array<std::uint32_t, 3> last_ = no_procedure;

  bool carries_nfs_ = false;
  std::uint32_t until_sample_ = 1;
  std::uint32_t stride_ = 1;
  Time sampled_at_;
};

}  // namespace rpcrdma::capi
