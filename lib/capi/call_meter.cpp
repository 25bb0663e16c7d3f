#include "capi/call_meter.hpp"

#include "base/clock.hpp"
#include "binding/nfs.hpp"
#include "binding/operation.hpp"

namespace rpcrdma::capi {
namespace {

/// A prime, so that the sample does not fall on the same place in each batch of calls.
constexpr std::uint32_t sampling_stride = 127;
/// Calls are frequent if they come at shorter intervals than this.
constexpr Duration frequent_below = std::chrono::milliseconds(1);

/// The results of these begin with a status, which is 0 for success.
bool is_nfs(const wire::RpcCall& call) {
  return (call.program == binding::nfs_program || call.program == binding::nfsacl_program) &&
         call.procedure != 0;
}

bool has_nfs_error(const wire::RpcCall& call, wire::Reader results) {
  return is_nfs(call) && call.protection != wire::Protection::wrapped && results.word() != 0;
}

/// MSG_ACCEPTED, an empty verifier and SUCCESS are all zeroes.
bool is_plain_success(Bytes reply) {
  return reply.size() >= 6 * word_size && (load<std::uint64_t>(reply, 2 * word_size) |
                                           load<std::uint64_t>(reply, 4 * word_size)) == 0;
}

stats::ProcedureKey key_of(const wire::RpcCall& call, std::uint16_t operation, stats::Side side) {
  return {call.program, call.version, call.procedure, operation, side, 0};
}

std::uint16_t operation_of(const protocol::Request& request) {
  const wire::RpcCall& call = request.rpc;
  const bool is_compound = call.program == binding::nfs_program && call.version == 4 &&
                           call.procedure == 1 && call.protection != wire::Protection::wrapped;
  return is_compound ? binding::main_operation(
                           wire::Reader(request.message.subspan(request.arguments_offset)))
                     : 0;
}

}  // namespace

bool CallMeter::repeats_last(const wire::RpcCall& call) const {
  static_assert(offsetof(wire::RpcCall, procedure) - offsetof(wire::RpcCall, program) == 8);
  const Bytes three = std::as_bytes(std::span(&call, 1)).subspan(offsetof(wire::RpcCall, program));
  return std::memcmp(three.data(), last_.data(), sizeof last_) == 0;
}

void CallMeter::add(std::size_t call_size, std::size_t reply_size) {
  stats::ProcedureFigures& row = *row_;
  ++row.calls;
  row.call_bytes += call_size;
  row.reply_bytes += reply_size;
}

[[gnu::noinline]] void CallMeter::begin_sample(stats::Timing& timing) {
  if (table_ == nullptr) {
    until_sample_ = UINT32_MAX;
    return;
  }
  const Time now = read_clock();
  const bool is_frequent = now - std::exchange(sampled_at_, now) < stride_ * frequent_below;
  timing = {now, stride_};
  until_sample_ = stride_ = is_frequent && !carries_nfs_ ? sampling_stride : 1;
}

void CallMeter::end(const protocol::Call& call) {
  if (call.timing.weight == 0 && call.results_offset != 0 && repeats_last(call.rpc)) [[likely]] {
    add(call.message.size(), call.reply.size());
  } else {
    end_any(call);
  }
}

void CallMeter::end(const protocol::Request& request, const Gather& reply) {
  if (request.timing.weight == 0 && is_plain_success(reply.front()) && repeats_last(request.rpc))
      [[likely]] {
    add(request.message.size(), reply.size());
  } else {
    end_any(request, reply, false);
  }
}

void CallMeter::end_unanswered(const protocol::Request& request) {
  end_any(request, {}, true);
}

[[gnu::noinline]] void CallMeter::end_any(const protocol::Call& call) {
  wire::Reader results(call.reply);
  results.skip(call.results_offset);
  const bool succeeded = call.no_reply ? !call.failure : call.results_offset != 0;
  // A call that went at once has the `sent_at` of an earlier one.
  const Duration waited = call.transmissions == 0
                              ? Duration::max()
                              : std::max(call.sent_at - call.timing.began, Duration{});
  count(call.rpc, call.timing,
        {.key = key_of(call.rpc, call.shape.main_operation, stats::Side::sent),
         .call_size = call.message.size(),
         .reply_size = call.reply.size(),
         .may_get_row = true,
         .has_failed = !succeeded || has_nfs_error(call.rpc, results),
         .waited = waited});
}

[[gnu::noinline]] void CallMeter::end_any(const protocol::Request& request, const Gather& reply,
                                          bool is_dropped) {
  wire::Reader in(reply);
  const bool succeeded = !is_dropped && (reply.size() == 0 || wire::read_success(in));
  // A peer can name any program and procedure, and must not fill the table with those.
  count(request.rpc, request.timing,
        {.key = key_of(request.rpc, operation_of(request), stats::Side::served),
         .call_size = request.message.size(),
         .reply_size = reply.size(),
         .may_get_row = succeeded,
         .has_failed = !succeeded || has_nfs_error(request.rpc, in),
         .waited = {}});
}

void CallMeter::count(const wire::RpcCall& call, const stats::Timing& timing,
                      const Outcome& outcome) {
  last_ = {call.program, call.version, call.procedure};
  if (table_ == nullptr) {
    return;
  }
  row_ = &table_->find(outcome.key, outcome.may_get_row);
  add(outcome.call_size, outcome.reply_size);
  row_->errors += outcome.has_failed ? 1 : 0;
  if (timing.weight != 0) {
    const Duration whole = read_clock() - timing.began;
    const Duration waited = std::min(outcome.waited, whole);
    row_->wait_ns += timing.weight * static_cast<std::uint64_t>(waited.count());
    row_->answer_ns += timing.weight * static_cast<std::uint64_t>((whole - waited).count());
    row_->timed_calls += timing.weight;
  }
  if (is_nfs(call) && !std::exchange(carries_nfs_, true)) {
    until_sample_ = stride_ = 1;
  }
  if (is_nfs(call) || outcome.has_failed) {
    last_ = no_procedure;
  }
}

}  // namespace rpcrdma::capi
