#include "protocol/call_plan.hpp"

#include <algorithm>

namespace rpcrdma::protocol {
namespace {

/// What a Write chunk of one segment adds to a header; a Reply chunk adds a word less.
constexpr std::size_t offer_overhead = 24;

void plan_offer(ReplyBound reply, std::size_t threshold, CallPlan& plan) {
  if (wire::min_header_size + reply.total <= threshold) {
    return;
  }
  const std::size_t rest = reply.total - std::min(reply.total, padded(reply.item));
  if (reply.item != 0 && wire::min_header_size + offer_overhead + rest <= threshold) {
    plan.offer = Offer::write_chunk;
    plan.offer_size = reply.item;
  } else {
    plan.offer = Offer::reply_chunk;
    plan.offer_size = reply.total;
  }
}

}  // namespace

CallPlan plan_call(const Gather& message, const binding::Items& items, ReplyBound reply,
                   const Negotiated& negotiated) {
  CallPlan plan;
  plan_offer(reply, negotiated.receive_threshold, plan);

  const std::size_t header =
      wire::min_header_size + (plan.offer == Offer::none ? 0 : offer_overhead);
  if (header + message.size() <= negotiated.send_threshold) {
    return plan;
  }
  const auto largest = std::ranges::max_element(items, {}, &binding::Item::size);
  const std::size_t read_list =
      std::min(message.pieces().size(), memory::max_segments) * wire::read_segment_size;
  if (largest != items.end() &&
      header + read_list + message.size() - padded(largest->size) <= negotiated.send_threshold) {
    plan.form = CallForm::reduced;
    plan.read = *largest;
  } else {
    plan.form = CallForm::long_call;
    plan.read = {0, message.size()};
  }
  return plan;
}

}  // namespace rpcrdma::protocol
