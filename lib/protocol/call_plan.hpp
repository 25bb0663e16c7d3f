// Chooses the form of a call and the chunks that it offers (RFC 8166, section 3.5).
//
// A plan has at most one Read chunk, and either one Write chunk or a Reply chunk. Linux's server
// mishandles the other combinations, and none of them moves more data in place.
#pragma once

#include "binding/walker.hpp"
#include "protocol/resources.hpp"

namespace rpcrdma::protocol {

enum class CallForm : std::uint8_t {
  /// All of it is in the Send.
  whole,
  /// One item is in a Read chunk.
  reduced,
  /// All of it is in a Read chunk at position zero.
  long_call,
  /// It has run already, and the Send only offers room for its kept reply.
  none,
};

enum class Offer : std::uint8_t { none, write_chunk, reply_chunk };

struct CallPlan {
  CallForm form = CallForm::whole;
  /// What the Read chunk holds.
  binding::Item read;
  Offer offer = Offer::none;
  std::size_t offer_size = 0;

  [[nodiscard]] bool has_chunks() const { return form != CallForm::whole || offer != Offer::none; }
};

/// The most that a reply can take up, and how much of that is its first eligible item.
struct ReplyBound {
  std::size_t total = 0;
  std::size_t item = 0;
};

CallPlan plan_call(const Gather& message, const binding::Items& items, ReplyBound reply,
                   const Negotiated& negotiated);

}  // namespace rpcrdma::protocol
